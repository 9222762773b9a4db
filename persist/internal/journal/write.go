package journal

import (
	"fmt"
	"hash/crc32"

	"github.com/bloomd-io/bloomd/persist/internal/disk"
)

// A larger buffer is given back to the collector once it is written.
const maxKeptBuffer = 4 << 20

// files is the state of the writing side.
type files struct {
	frame    []byte // the frame being written, kept until that succeeds; else nil
	frameEnd uint64 // the position after its last record
	buffer   []byte // the next pending buffer

	// After a failed sync the operating system may drop the pages and report the
	// next sync as a success. So nothing is written until a snapshot has replaced every segment.
	doubt error

	segments []*segment // oldest first; those that a sync still has to cover are open
	current  *segment   // takes the next frame; nil if a new one must
	spare    chan preparation
	last     uint64 // the number of the newest segment
	marker   uint64 // the number in the marker's name; belongs to the preparation while one runs
	nextSize int64
}

// write hands every appended record to the operating system.
func (j *Journal) write() error {
	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	return j.writeLocked()
}

func (j *Journal) writeLocked() error {
	if j.doubt != nil {
		return j.doubt
	}
	if j.frame != nil {
		if err := j.writeFrame(); err != nil {
			return err
		}
	}
	if j.written.Load() == j.tail.Load() {
		return nil
	}
	j.mu.Lock()
	j.frame, j.frameEnd = j.pending, j.tail.Load()
	j.pending = append(j.buffer[:0], zeros[:headerSize]...)
	j.mu.Unlock()
	j.buffer = nil
	return j.writeFrame()
}

func (j *Journal) writeFrame() error {
	if j.frameEnd > j.written.Load() { // else a snapshot has taken it
		if err := j.placeFrame(); err != nil {
			return j.refuse(fmt.Errorf("writing the journal: %w", err))
		}
		j.written.Store(j.frameEnd)
	}
	if cap(j.frame) <= maxKeptBuffer {
		j.buffer = j.frame
	}
	j.frame = nil
	return nil
}

// placeFrame writes the frame and the mark after it in one call.
func (j *Journal) placeFrame() error {
	records := j.frame[headerSize:]
	length := uint64(len(records))
	size := frameSize(length)
	if err := j.makeRoom(size); err != nil {
		return err
	}
	at, synced := j.current.end, j.synced.Load()
	data := append(j.frame, zeros[:int(size)+headerSize-len(j.frame)]...)
	header{j.frameEnd - length, synced, length, crc32.Checksum(records, disk.Castagnoli)}.encode(data, at)
	after := place{at.segment, at.offset + size}
	header{position: j.frameEnd, synced: synced}.encode(data[size:], after)
	if _, err := j.current.file.WriteAt(data, at.offset); err != nil {
		return err
	}
	j.current.end = after
	if after.offset > j.current.size/2 {
		j.orderSpare(0)
	}
	return nil
}

// Sync makes every appended record durable. Others may write meanwhile.
func (j *Journal) Sync() error {
	j.syncMu.Lock()
	defer j.syncMu.Unlock()

	j.writeMu.Lock()
	writeErr := j.writeLocked() // what was written before a failure is still worth a sync
	written, segments, doubt := j.written.Load(), j.segments, j.doubt
	filling := j.current
	j.writeMu.Unlock()
	if doubt != nil || written == j.synced.Load() {
		return writeErr
	}

	var err error
	for _, segment := range segments {
		if err == nil && segment.file != nil {
			err = segment.file.SyncData()
		}
		if segment != filling {
			segment.close()
		}
	}

	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	if err != nil {
		j.doubt = j.refuse(fmt.Errorf("syncing the journal: %w", err))
		return j.doubt
	}
	j.syncs.Add(1)
	j.updateMark(written)
	j.synced.Store(written)
	return writeErr
}

// updateMark notes a sync in the file before any reply tells of it, so that
// damage to the very last frame cannot pass for a torn write.
func (j *Journal) updateMark(synced uint64) {
	if j.current == nil {
		return
	}
	var mark [headerSize]byte
	header{position: j.written.Load(), synced: synced}.encode(mark[:], j.current.end)
	// The records are safe without it, and a lasting error meets the next frame.
	_, _ = j.current.file.WriteAt(mark[:], j.current.end.offset)
}

// probe returns an error unless the disk has room and takes a write.
func (j *Journal) probe() error {
	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	if j.cramped() {
		return errCramped
	}
	return j.makeRoom(frameSize(1))
}

// Checkpoint prepares for the commit of a snapshot that was cut at position
// and has been copied since. It returns where replay will then start.
func (j *Journal) Checkpoint(position uint64) (Start, error) {
	err := j.Sync()
	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	if j.tail.Load() == position {
		// The snapshot holds everything, so it needs no journal, not even one that works.
		j.abandonSegments()
		return Start{j.last + 1, position}, nil
	}
	start := Start{j.last + 1, position}
	for i, segment := range j.segments {
		if i == 0 || segment.start <= position {
			start.Segment = segment.end.segment
		}
	}
	return start, err
}

// Release removes the segments before start, whose snapshot has been committed.
func (j *Journal) Release(start Start) {
	pacer := disk.NewPacer(nil)
	defer pacer.Close()
	for _, segment := range j.detach(start) {
		segment.close()
		if err := pacer.Remove(j.FS, j.segmentPath(segment.end.segment)); err != nil {
			j.Logger.Warn("an old journal segment stays until the next start", "error", err)
		}
		j.diskBytes.Add(-segment.size)
	}
	j.resume()
}

func (j *Journal) detach(start Start) (old []*segment) {
	j.syncMu.Lock()
	defer j.syncMu.Unlock()
	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	for len(j.segments) > 0 && j.segments[0].end.segment < start.Segment {
		old, j.segments = append(old, j.segments[0]), j.segments[1:]
	}
	if len(j.segments) == 0 {
		j.doubt = nil
	}
	j.written.Store(max(j.written.Load(), start.Position))
	j.synced.Store(max(j.synced.Load(), start.Position))
	return old
}
