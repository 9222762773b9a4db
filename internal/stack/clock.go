package stack

import (
	"sync/atomic"
	"time"
)

// A clock follows the wall clock forwards, as after a suspend, but not
// backwards. Were an add dated by a clock that had stepped back, it would be
// forgotten early once the clock was put right.
type clock struct {
	offset atomic.Int64 // the most that the wall clock has been ahead of the monotonic one
}

var (
	windowClock clock
	started     = time.Now()
)

// Now returns the time that windows go by, in Unix milliseconds.
func Now() int64 {
	now := time.Now()
	return windowClock.read(now.UnixNano(), now.Sub(started))
}

func (c *clock) read(wall int64, elapsed time.Duration) int64 {
	for {
		known, seen := c.offset.Load(), wall-int64(elapsed)
		if seen <= known || c.offset.CompareAndSwap(known, seen) {
			return (max(known, seen) + int64(elapsed)) / int64(time.Millisecond)
		}
	}
}
