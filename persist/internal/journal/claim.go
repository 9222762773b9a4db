package journal

import (
	"fmt"
	"time"

	"github.com/bloomd-io/bloomd/internal/keyspace"
)

const (
	// A claim is granted only while other claims and unwritten records add up to
	// at most maxBacklog. With that one claim, it bounds the journal's memory.
	maxBacklog  = 16 << 20
	backlogPoll = time.Millisecond

	// The room that only [keyspace.FreeAll] may take.
	lastReserve = 256
	// A claim covers its record's framing, but ends before the frame is written.
	// So room is kept for the header and padding of the two frames that can be unwritten at a time.
	unwrittenFraming = 2 * 2 * headerSize
)

// A Permit is asked before a segment is made, and returns an error if the disk should not hold so many more bytes.
type Permit func(size int64) error

// reserve returns the room that a claim must leave in the segments.
func (j *Journal) reserve(purpose keyspace.Purpose) int64 {
	switch purpose {
	case keyspace.Keep:
		return j.FirstSegmentSize / 2
	case keyspace.FreeLater:
		return j.FirstSegmentSize / 8
	case keyspace.Free:
		return lastReserve
	}
	return 0
}

// publishLimit needs writeMu. Frames go into the first segment that has room, so
// all that fits the roomiest one can be written in any order and any number of frames.
func (j *Journal) publishLimit() {
	var most int64
	for _, segment := range j.segments[j.current:] {
		most = max(most, segment.room())
	}
	j.limit.Store(int64(j.written.Load()) + most - unwrittenFraming)
}

// Backlog returns the bytes of records that are only in memory.
func (j *Journal) Backlog() int64 {
	written := j.written.Load() // before the tail, which is never behind it
	return int64(j.tail.Load() - written)
}

// TryClaim grants a claim if the segments have room for it and the backlog is short. It never waits.
func (j *Journal) TryClaim(c keyspace.Claim) bool {
	// The first test keeps claims that fail anyway from crowding out others for a moment.
	if !j.fits(j.claimed.Load()+c.Bytes, c.Purpose) {
		return false
	}
	claimed := j.claimed.Add(c.Bytes)
	if j.fits(claimed, c.Purpose) && claimed-c.Bytes+j.Backlog() <= maxBacklog {
		return true
	}
	j.Unclaim(c.Bytes)
	return false
}

func (j *Journal) fits(claimed int64, purpose keyspace.Purpose) bool {
	return int64(j.tail.Load())+claimed+j.reserve(purpose) <= j.limit.Load()
}

// Claim sets room aside in segments that exist, so that no other use of the
// disk can keep the record out. It writes a long backlog first, and makes a segment if need be.
func (j *Journal) Claim(c keyspace.Claim, permit Permit) error {
	for !j.TryClaim(c) {
		if err := j.write(); err != nil {
			return err
		}
		if claimed := j.claimed.Load(); claimed > maxBacklog {
			time.Sleep(backlogPoll)
		} else if claimed+j.Backlog() <= maxBacklog {
			return j.ClaimNow(c, permit)
		}
	}
	return nil
}

// ClaimNow is Claim whatever the backlog.
func (j *Journal) ClaimNow(c keyspace.Claim, permit Permit) error {
	if err := j.Writable(); err != nil {
		return err
	}
	j.growMu.Lock()
	defer j.growMu.Unlock()
	claimed := j.claimed.Add(c.Bytes)
	if j.fits(claimed, c.Purpose) {
		return nil
	}
	least, reserve := j.FirstSegmentSize, j.reserve(keyspace.Keep)
	if c.Purpose >= keyspace.Free && j.DiskBytes() == 0 {
		// Format 1 left no segment at a clean stop. What little is free is needed for the snapshot that gives room back.
		least, reserve = min(least, smallestSegment), j.reserve(c.Purpose)
	}
	err := j.growFrom(least, claimed+j.Backlog()+reserve, permit)
	if err != nil {
		j.Unclaim(c.Bytes)
		return fmt.Errorf("%w: %w", ErrUnwritable, err)
	}
	return nil
}

// Unclaim implements [keyspace.Log].
func (j *Journal) Unclaim(bytes int64) { j.claimed.Add(-bytes) }
