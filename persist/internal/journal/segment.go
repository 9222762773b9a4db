package journal

import (
	"errors"
	"fmt"

	"github.com/bloomd-io/bloomd/persist/internal/disk"
	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// Segments start small, for the sake of quiet servers, and double up to maxGrowth times that.
	defaultSegmentSize = 64 << 10
	maxGrowth          = 256

	// The room in which a snapshot can replace a journal of any size, table by table.
	snapshotHeadroom = 32 << 20

	segmentName = "%08d.log"
	markerName  = "last-%08d"
)

var errCramped = errors.New("no space left on device, but for what a snapshot needs to shrink the journal")

type segment struct {
	file  vfs.File // closed only under syncMu
	start uint64   // earlier segments hold nothing after this position
	end   place    // of the mark
	size  int64
}

func (s *segment) close() {
	if s.file != nil {
		s.file.Close()
		s.file = nil
	}
}

// A preparation is the outcome of making a segment.
type preparation struct {
	segment *segment
	err     error
}

func (o Options) segmentPath(number uint64) string {
	return o.FS.PathJoin(o.Dir, fmt.Sprintf(segmentName, number))
}

func (o Options) markerPath(number uint64) string {
	return o.FS.PathJoin(o.Dir, fmt.Sprintf(markerName, number))
}

// makeRoom sees to it that the current segment can take a frame and a mark.
func (j *Journal) makeRoom(frame int64) error {
	for j.current == nil || j.current.end.offset+frame+headerSize > j.current.size {
		early := j.spare != nil
		j.orderSpare(frame + headerSize)
		next, err := j.takeSpare()
		if err != nil && !early {
			return err
		}
		if err == nil {
			j.current = next
		}
	}
	return nil
}

// orderSpare starts to make the next segment, unless that has been done.
func (j *Journal) orderSpare(atLeast int64) {
	if j.spare != nil {
		return
	}
	if j.cramped() {
		_ = j.refuse(errCramped) // new changes only: those under way still get their room
	}
	size := max(min(j.nextSize, disk.Available(j.FS, j.Dir)/8), j.FirstSegmentSize, atLeast)
	size = (size + sectorSize - 1) &^ (sectorSize - 1)
	j.nextSize = min(2*j.nextSize, maxGrowth*j.FirstSegmentSize)
	spare, number := make(chan preparation, 1), j.last+1
	j.spare = spare
	go func() {
		segment, err := j.prepare(number, size)
		spare <- preparation{segment, err}
	}()
}

func (j *Journal) takeSpare() (*segment, error) {
	made := <-j.spare
	j.spare = nil
	if made.err != nil {
		j.nextSize = j.FirstSegmentSize
		return nil, made.err
	}
	made.segment.start = j.written.Load()
	j.segments = append(j.segments, made.segment)
	j.last++
	return made.segment, nil
}

// abandonSegments sends the next frame to a segment that does not exist yet.
func (j *Journal) abandonSegments() {
	if j.spare != nil {
		_, _ = j.takeSpare() // one that failed need not be released
	}
	j.current, j.nextSize = nil, j.FirstSegmentSize
}

// cramped reports whether the journal is about to take the space without which it could never shrink.
func (j *Journal) cramped() bool {
	return disk.Available(j.FS, j.Dir) < min(j.diskBytes.Load(), snapshotHeadroom)
}

// prepare makes an empty segment, and makes it the last one.
func (j *Journal) prepare(number uint64, size int64) (*segment, error) {
	path, first := j.segmentPath(number), place{segment: number}
	err := disk.Replace(j.FS, path, func(file vfs.File) error {
		if err := j.allocate(file, size); err != nil {
			return err
		}
		var mark [headerSize]byte
		header{}.encode(mark[:], first)
		_, err := file.WriteAt(mark[:], 0)
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := j.moveMarker(number); err != nil {
		return nil, err
	}
	file, err := j.FS.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, err
	}
	j.diskBytes.Add(size)
	return &segment{file: file, end: first, size: size}, nil
}

// allocate gives a file its size. A sync into blocks that were written before
// has no metadata to update and takes half as long, which is worth writing
// twice only when replies wait for syncs.
func (j *Journal) allocate(file vfs.File, size int64) error {
	if j.lazy.Load() || size > maxGrowth*j.FirstSegmentSize {
		// Not every file system can reserve space, and the others say so again at the write.
		if err := file.Preallocate(0, size); vfs.IsNoSpaceError(err) {
			return err
		}
		_, err := file.WriteAt(make([]byte, 1), size-1)
		return err
	}
	pacer := disk.NewPacer(nil)
	defer pacer.Close()
	for offset := int64(0); offset < size; offset += int64(len(zeros)) {
		if _, err := file.WriteAt(zeros[:min(int64(len(zeros)), size-offset)], offset); err != nil {
			return err
		}
		pacer.Step()
	}
	return nil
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
