package journal

import (
	"fmt"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/persist/internal/disk"
)

const (
	// Segments start at DefaultSegmentSize, for the sake of quiet servers, and double up to maxGrowth times that.
	DefaultSegmentSize = 64 << 10
	maxGrowth          = 256
	// smallestSegment is one block of a file system.
	smallestSegment = 4 << 10

	segmentName = "%08d.log"
	markerName  = "last-%08d"
)

type segment struct {
	file     vfs.File // closed only under syncMu
	start    uint64   // once it is the current one: earlier segments hold nothing after this position
	end      place    // of the mark
	size     int64
	seeks    []seekPoint
	filled   bool // what was never written holds filler, not zeros
	followed bool // a spare has been asked for
}

// room returns the size of the largest frame that the segment can take.
func (s *segment) room() int64 { return s.size - s.end.offset - headerSize }

// writeMark ends the segment's frames with a note of how far the stream is written and synced.
func (s *segment) writeMark(file vfs.File, position, synced uint64) error {
	var mark [headerSize]byte
	header{position: position, synced: synced, filled: s.filled}.encode(mark[:], s.end)
	_, err := file.WriteAt(mark[:], s.end.offset)
	return err
}

// writeBehind starts to write out the frame of some size at the segment's end, and frees the cached pages
// of earlier ones. A load of gigabytes then reuses a few pages, which is far quicker than taking fresh ones.
func (s *segment) writeBehind(size int64) {
	disk.StartWriteback(s.file, s.end.offset, size)
	if s.end.offset > 0 {
		disk.Uncache(s.file, 0, s.end.offset)
	}
}

func (s *segment) close() {
	if s.file != nil {
		s.file.Close()
		s.file = nil
	}
}

func (o Options) segmentPath(number uint64) string {
	return o.FS.PathJoin(o.Dir, fmt.Sprintf(segmentName, number))
}

func (o Options) markerPath(number uint64) string {
	return o.FS.PathJoin(o.Dir, fmt.Sprintf(markerName, number))
}

// advance makes the first segment that can take a frame the current one. It needs writeMu.
func (j *Journal) advance(frame int64) (_ *segment, ok bool) {
	for i := j.current; i < len(j.segments); i++ {
		if j.segments[i].room() >= frame {
			j.skipTo(i)
			return j.segments[i], true
		}
	}
	return nil, false
}

func (j *Journal) skipTo(index int) {
	for j.current < index {
		if j.current++; j.current < len(j.segments) {
			j.segments[j.current].start = j.written.Load()
		}
	}
}

// orderSpare has the next segment made once the last is half used, so that writers seldom wait for one.
func (j *Journal) orderSpare(s *segment) {
	if s.followed || s != j.segments[len(j.segments)-1] || s.end.offset < (s.size-j.reserve(keyspace.Keep))/2 {
		return
	}
	s.followed = true
	select {
	case j.spareWanted <- s.end.segment:
	default:
	}
}

func (j *Journal) makeSpares() {
	for {
		select {
		case <-j.stop:
			return
		case after := <-j.spareWanted:
			j.growMu.Lock()
			if j.last == after {
				_ = j.grow(0, j.PermitSpare) // the claim that needs it tries again, and reports a failure
			}
			j.growMu.Unlock()
		}
	}
}

// grow adds a segment with room for so many bytes of records, if permit is nil or agrees. It needs growMu.
func (j *Journal) grow(room int64, permit Permit) error {
	return j.growFrom(j.FirstSegmentSize, room, permit)
}

// growFrom is grow for a segment of at least so many bytes.
func (j *Journal) growFrom(least, room int64, permit Permit) error {
	size := max(min(j.nextSize, disk.Available(j.FS, j.Dir)/8), least, room+unwrittenFraming+headerSize)
	size = (size + sectorSize - 1) &^ (sectorSize - 1)
	if permit != nil {
		if err := permit(size); err != nil {
			return err
		}
	}
	if j.closed {
		return errClosed
	}
	segment, err := j.prepare(j.last+1, size)
	if err != nil {
		j.nextSize = j.FirstSegmentSize
		return fmt.Errorf("extending the journal: %w", err)
	}
	j.nextSize = min(2*j.nextSize, maxGrowth*j.FirstSegmentSize)

	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	segment.start = j.written.Load()
	j.segments = append(j.segments, segment)
	j.last++
	j.publishLimit()
	return nil
}

// prepare makes an empty segment, and makes it the last one.
//
// A sync into blocks that were written before has no metadata to update and takes
// half as long, and replay can tell filler from data that the disk has lost.
// That is worth writing twice only when replies wait for syncs.
func (j *Journal) prepare(number uint64, size int64) (*segment, error) {
	path, s := j.segmentPath(number), &segment{end: place{segment: number}, size: size, filled: !j.lazy.Load()}
	err := disk.Replace(j.FS, path, func(file vfs.File) (err error) {
		if s.filled {
			err = disk.Fill(file, 0, size, filler)
		} else {
			err = disk.Allocate(file, 0, size)
		}
		if err != nil {
			return err
		}
		return s.writeMark(file, 0, 0)
	})
	if err != nil {
		return nil, err
	}
	if err := j.moveMarker(number); err != nil {
		return nil, err
	}
	if s.file, err = j.FS.OpenReadWrite(path, vfs.WriteCategoryUnspecified); err != nil {
		return nil, err
	}
	j.diskBytes.Add(size)
	return s, nil
}

func (j *Journal) moveMarker(number uint64) error {
	if j.marker != number {
		if err := j.FS.Rename(j.markerPath(j.marker), j.markerPath(number)); err != nil {
			return err
		}
		j.marker = number
	}
	return disk.Sync(j.FS, j.Dir)
}
