package main

import "testing"

func TestGarbageIsAFixedAmountOrATenthOfTheHeap(t *testing.T) {
	for liveBytes, want := range map[uint64]int{0: 400, 4 << 20: 400, 64 << 20: 50, 4 << 30: 10} {
		if got := garbagePercent(liveBytes); got != want {
			t.Errorf("with %d live bytes: %d%%, want %d%%", liveBytes, got, want)
		}
	}
}
