package mirror

import (
	"testing"
	"time"
)

func TestTheStandInClockCountsASuspendButNoStepBack(t *testing.T) {
	const s = time.Second
	var clock fasterClock
	for _, c := range []struct {
		after                 string
		monotonic, wall, want time.Duration
	}{
		{"a second", s, s, s},
		{"jitter", 2 * s, 2*s + jitter, 2 * s},
		{"a suspend", 3 * s, 13 * s, 13 * s},
		{"a step back", 4 * s, -100 * s, 14 * s},
		{"another suspend", 5 * s, -90 * s, 24 * s},
	} {
		if got := clock.advance(c.monotonic, c.wall); got != c.want {
			t.Errorf("after %s it reads %v, want %v", c.after, got, c.want)
		}
	}
}

func TestTheClockOfLeasesIsNoSlowerThanTheMonotonic(t *testing.T) {
	before := elapsed()
	time.Sleep(10 * time.Millisecond)
	if passed := elapsed() - before; passed < 10*time.Millisecond || passed > time.Hour {
		t.Errorf("%v passed", passed)
	}
}
