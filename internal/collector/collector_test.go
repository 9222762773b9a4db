package collector

import "testing"

func TestGarbageIsAFixedAmountOrATenthOfTheHeap(t *testing.T) {
	for liveBytes, want := range map[int64]int{0: 400, 4 << 20: 400, 64 << 20: 50, 4 << 30: 10} {
		if got := garbagePercent(0, liveBytes); got != want {
			t.Errorf("with %d live bytes: %d%%, want %d%%", liveBytes, got, want)
		}
	}
}

func TestTheSoftLimitAllowsForBitmapsButNotBelowWhatIsLive(t *testing.T) {
	const mib = 1 << 20
	for _, c := range []struct{ mapped, needed, want int64 }{{0, 10, 220}, {179, 10, 41}, {179, 60, 64}, {4000, 10, 14}} {
		if got := softLimit(256*mib, c.mapped*mib, c.needed*mib); got != c.want*mib {
			t.Errorf("%+v: got %d MiB", c, got/mib)
		}
	}
}
