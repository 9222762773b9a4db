package lease

import (
	"encoding/binary"
	"sync/atomic"
	"time"

	"github.com/bloomd-io/bloomd/internal/wire"
)

// suspendGap is less than any suspend and resume take of the time in which a machine runs.
// Linux spends over a millisecond on freezing its tasks alone.
const suspendGap = 100 * time.Microsecond

// A Timer tells lookups whether a lease still lasts. It is safe for concurrent use.
//
// The deadline is on a clock that counts a suspend, which takes a system call to read. The clock that is cheap to read
// stands still in one. But two of its readings that are less than suspendGap apart have no suspend between them.
type Timer struct {
	Deadline time.Duration
	recheck  atomic.Int64 // by the cheap clock
}

// Lasts takes a reading of the cheap clock, and reads the other unless it has just done so.
func (t *Timer) Lasts(running time.Duration, elapsed func() time.Duration) bool {
	if running < time.Duration(t.recheck.Load()) {
		return true
	}
	now := elapsed()
	if now >= t.Deadline {
		return false
	}
	t.recheck.Store(int64(running + min(t.Deadline-now, suspendGap)))
	return true
}

// A Holder is a mirror's side of a feed.
type Holder struct {
	Position uint64
	Deadline time.Duration // of its lease
	partial  []byte        // the start of a change
}

// Receive applies a reply's whole changes, and then takes its lease. asked is from before the request was first sent.
// After an error the copy is of no use.
func (h *Holder) Receive(asked time.Duration, reply Reply, apply func(change []byte) error) error {
	rest, joined := reply.Changes, len(h.partial) > 0
	if joined {
		rest = append(h.partial, rest...)
	}
	for len(rest) > 0 {
		size, n := binary.Uvarint(rest)
		if n < 0 || size > uint64(Standard.Backlog) {
			return wire.ErrMalformed
		} else if n == 0 || size > uint64(len(rest)-n) {
			break
		}
		if err := apply(rest[n:][:size]); err != nil {
			return err
		}
		rest, joined = rest[n:][size:], false
	}
	if h.partial = rest; !joined {
		h.partial = append([]byte(nil), rest...)
	}
	h.Position += uint64(len(reply.Changes))
	if reply.Lease > 0 {
		h.Deadline = asked + reply.Lease
	}
	return nil
}
