package mirror

import (
	"sync"
	"time"
)

var started = time.Now()

// running is the cheap clock of [lease.Timer].
func running() time.Duration { return time.Since(started) }

// elapsed is the clock of leases, which counts a suspend.
var elapsed = newClock()

func newClock() func() time.Duration {
	if boot := bootClock(); boot != nil {
		return boot
	}
	clock := new(fasterClock)
	return func() time.Duration {
		clock.mu.Lock()
		defer clock.mu.Unlock()
		now := time.Now()
		return clock.advance(now.Sub(started), now.Round(0).Sub(started))
	}
}

// A fasterClock stands in where there is no boot clock. The monotonic clock may stand still in
// a suspend and the wall clock may be set back, so it counts each gain of the second on the first.
type fasterClock struct {
	mu           sync.Mutex
	lead, gained time.Duration // guarded by mu
}

// jitter is the most by which two readings of the wall clock's lead differ without a step. Counting that would make the clock run fast.
const jitter = time.Millisecond

func (c *fasterClock) advance(monotonic, wall time.Duration) time.Duration {
	if step := wall - monotonic - c.lead; step.Abs() > jitter {
		c.lead, c.gained = c.lead+step, c.gained+max(step, 0)
	}
	return monotonic + c.gained
}
