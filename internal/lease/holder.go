package lease

import (
	"encoding/binary"
	"time"

	"github.com/bloomd-io/bloomd/internal/wire"
)

// An Instant is what a mirror's two clocks read. The monotonic one may stand still
// during a suspend, and the wall clock may be set back, so a lease ends by whichever is first.
type Instant struct{ Monotonic, Wall time.Duration }

// Before reports whether both clocks are short of a deadline.
func (i Instant) Before(deadline Instant) bool {
	return i.Monotonic < deadline.Monotonic && i.Wall < deadline.Wall
}

// A Holder is a mirror's side of a feed.
type Holder struct {
	Position uint64
	Deadline Instant // of its lease
	partial  []byte  // the start of a change
}

// Receive applies a reply's whole changes, and then takes its lease. asked is from before the request was first sent.
// After an error the copy is of no use.
func (h *Holder) Receive(asked Instant, reply Reply, apply func(change []byte) error) error {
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
		h.Deadline = Instant{asked.Monotonic + reply.Lease, asked.Wall + reply.Lease}
	}
	return nil
}
