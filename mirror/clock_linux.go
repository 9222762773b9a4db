package mirror

import (
	"time"

	"golang.org/x/sys/unix"
)

// bootClock returns CLOCK_BOOTTIME, or nil if a sandbox refuses it.
func bootClock() func() time.Duration {
	if unix.ClockGettime(unix.CLOCK_BOOTTIME, new(unix.Timespec)) != nil {
		return nil
	}
	return func() time.Duration {
		var now unix.Timespec
		if unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) != nil {
			return never
		}
		return time.Duration(now.Nano())
	}
}

// never is a reading at which no lease lasts. One that is timed from it overflows, and has ended too.
const never = 1<<63 - 1
