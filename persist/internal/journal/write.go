package journal

import (
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/bloomd-io/bloomd/persist/internal/disk"
)

const (
	// A larger buffer is given back to the collector once it is written.
	maxKeptBuffer = 4 << 20
	// bulkFrameSize is that from which a frame passes through the page cache without staying there.
	bulkFrameSize = 512 << 10
)

var errNoSegment = errors.New("no segment has room for the frame")

// files is the state of the writing side.
type files struct {
	frame    []byte // the frame being written, kept until that succeeds; else nil
	frameEnd uint64 // the position after its last record
	buffer   []byte // the next pending buffer

	// After a failed sync the operating system may drop the pages and report the
	// next sync as a success. So nothing is written until a snapshot has replaced the suspect segments.
	syncFailure error
	lastSuspect uint64 // the last segment that there was when a write or sync failed

	segments []*segment // oldest first; those that a sync still has to cover are open
	current  int        // the first that may take frames; len(segments) if none may
	last     uint64     // the number of the newest segment; changed under growMu too
}

// write hands every appended record to the operating system.
func (j *Journal) write() error {
	for {
		j.writeMu.Lock()
		err := j.writeLocked()
		j.writeMu.Unlock()
		if !errors.Is(err, errNoSegment) {
			return err
		}
		// Only records that no claim covers get here, or those of a segment that failed.
		j.growMu.Lock()
		err = j.grow(j.Backlog(), nil)
		j.growMu.Unlock()
		if err != nil {
			return j.refuse(err)
		}
	}
}

func (j *Journal) writeLocked() error {
	if j.syncFailure != nil {
		return j.syncFailure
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
			return err
		}
		j.written.Store(j.frameEnd)
		j.publishLimit()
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
	s, ok := j.advance(size)
	if !ok {
		return errNoSegment
	}
	at, synced := s.end, j.synced.Load()
	data := append(j.frame, zeros[:int(size)+headerSize-len(j.frame)]...)
	header{j.frameEnd - length, synced, length, crc32.Checksum(records, disk.Castagnoli), s.filled}.encode(data, at)
	after := place{at.segment, at.offset + size}
	header{position: j.frameEnd, synced: synced, filled: s.filled}.encode(data[size:], after)
	if _, err := s.file.WriteAt(data, at.offset); err != nil {
		j.lastSuspect = j.last
		return j.refuse(fmt.Errorf("writing the journal: %w", err))
	}
	if size >= bulkFrameSize {
		s.writeBehind(size)
	}
	s.noteFrame(j.frameEnd - length)
	s.end = after
	j.orderSpare(s)
	return nil
}

// Sync makes every appended record durable. Others may write meanwhile.
func (j *Journal) Sync() error {
	j.syncMu.Lock()
	defer j.syncMu.Unlock()

	writeErr := j.write() // what was written before a failure is still worth a sync
	j.writeMu.Lock()
	written, syncFailure, current := j.written.Load(), j.syncFailure, j.current
	used := j.segments[:min(current+1, len(j.segments))]
	j.writeMu.Unlock()
	if syncFailure != nil || written == j.synced.Load() {
		return writeErr
	}

	var err error
	for i, segment := range used {
		if err == nil && segment.file != nil {
			err = segment.file.SyncData()
		}
		if i < current {
			segment.close()
		}
	}

	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	if err != nil {
		return j.abandonSegments(fmt.Errorf("syncing the journal: %w", err))
	}
	j.syncs.Add(1)
	j.updateMark(written)
	j.synced.Store(written)
	return writeErr
}

// abandonSegments gives up all segments, for a snapshot to replace. It needs writeMu.
func (j *Journal) abandonSegments(cause error) error {
	j.syncFailure, j.lastSuspect = j.refuse(cause), j.last
	j.skipTo(len(j.segments))
	j.publishLimit()
	return j.syncFailure
}

// updateMark notes a sync in the file before any reply tells of it, so that
// damage to the very last frame cannot pass for a torn write.
func (j *Journal) updateMark(synced uint64) {
	if j.current < len(j.segments) {
		s := j.segments[j.current]
		// The records are safe without it, and a lasting error meets the next frame.
		_ = s.writeMark(s.file, j.written.Load(), synced)
	}
}
