package keyspace

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/wire"
)

const (
	// markInterval is how old the last mark may be at a write to a window, in milliseconds.
	markInterval = 10_000
	// maxDrift is by how many milliseconds the wall clock may drift from window time before a new mark is logged.
	maxDrift = 100
)

// A clock gives window time, by which windows drop their items. It may run late, which keeps items for
// longer, but never early. Within a process it is [stack.Now]. Between processes,
// after a restart or under a new leader, it goes on from the last mark in the log.
type clock struct {
	offset atomic.Int64 // from stack.Now
	used   atomic.Bool  // a mark has been logged or read

	mu     sync.Mutex // held to log a mark
	marked atomic.Pointer[clockMark]
}

// A clockMark is what the clocks read at one moment, in milliseconds.
type clockMark struct {
	window, wall int64
	boot         string // the boot id that uptime belongs to; empty if unknown
	uptime       int64
}

func newMark(now int64) clockMark {
	boot, uptime := readBoot()
	return clockMark{now, time.Now().UnixMilli(), boot, uptime.Milliseconds()}
}

// append appends the window time, the wall clock, the boot's length and name, and the uptime.
func (m clockMark) append(buffer []byte) []byte {
	buffer = wire.AppendUints(buffer, uint64(m.window), uint64(max(m.wall, 0)))
	return wire.AppendUints(wire.AppendText(buffer, m.boot), uint64(m.uptime))
}

// resume returns the window time of a later moment: the mark's, plus the time that has certainly passed.
// sameWall says that both wall clocks were read on one machine.
func (m clockMark) resume(later clockMark, sameWall bool) int64 {
	switch {
	case m.boot != "" && m.boot == later.boot:
		return m.window + max(later.uptime-m.uptime-1, 0) // each reading was rounded down
	case !sameWall || m.window-m.wall > maxDrift:
		// The wall clock is another machine's, or has lost time before and may since have been put right.
		return m.window
	}
	return m.window + max(later.wall-m.wall, 0)
}

func (c *clock) now() int64 { return stack.Now() + c.offset.Load() }

// read sets the clock from a mark, which in a group may be another node's.
func (c *clock) read(r *wire.Reader, inGroup bool) {
	number := func() int64 { return int64(r.UintTo(math.MaxInt64 / 8)) }
	mark := clockMark{window: number(), wall: number(), boot: r.Text(), uptime: number()}
	c.offset.Store(mark.resume(newMark(0), !inGroup) - stack.Now())
	c.used.Store(true)
}

// stepped reports whether the wall clock has stepped since the last mark, or there is no mark. now is the window time.
func (c *clock) stepped(now int64) bool {
	mark := c.marked.Load()
	if mark == nil {
		return true
	}
	drift := now - mark.window - (time.Now().UnixMilli() - mark.wall)
	return max(drift, -drift) > maxDrift
}

func (c *clock) forgetMark() { c.marked.Store(nil) }

// markClock logs a mark, if one is due, ahead of a write to a window.
// Outside a transaction the mark is logged at once as a record of its own. The record that is being made follows it, in one piece.
func (s *Session) markClock(now int64) error {
	c := &s.k.clock
	if mark := c.marked.Load(); !c.stepped(now) && now-mark.window < markInterval {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	mark := newMark(c.now())
	if err := s.cover(Claim{s.claimed + 2*effectBytes + int64(len(mark.boot)), Free}); err != nil {
		return err
	}
	start := len(s.writer.Effects)
	if s.record(effectClock, 0); s.writer.Recording {
		s.writer.Effects = mark.append(s.writer.Effects)
	}
	s.logFrom(start)
	c.used.Store(true)
	c.marked.Store(&mark)
	return nil
}
