package guard

import (
	"sync/atomic"
	"unsafe"
)

type counter int

const (
	localHit counter = iota
	sharedHit
	staleHit
	loaded
	invalid
	filtered
	absent
	blocked
	failed
	loads
	loadErrors
	shed
	refreshes
	unfiltered
	checks
	filterMisses
	unshared
	cacheErrors
	invalidationErrors
	rebuilds
	rebuildErrors
	counterCount
)

const stripeBits = 7

// counters are striped, so that hits on many cores seldom share a cache line.
type counters [1 << stripeBits][counterCount]atomic.Uint64

// add counts one event, and returns the number of those in its stripe.
func (c *counters) add(which counter) uint64 { return c.addMany(which, 1) }

func (c *counters) addMany(which counter, n int) uint64 {
	// A stack address tells goroutines apart, and costs less than a sync.Pool's token.
	var onStack byte
	stack := uint64(uintptr(unsafe.Pointer(&onStack))) >> 11
	return c[scatter(stack, stripeBits)][which].Add(uint64(n))
}

// scatter spreads any arithmetic series evenly over numbers of so many bits.
func scatter(n uint64, bits int) uint64 {
	const goldenRatio = 0x9e3779b97f4a7c15
	return n * goldenRatio >> (64 - bits)
}

func (c *counters) read() Stats {
	n := func(which counter) (sum uint64) {
		for i := range c {
			sum += c[i][which].Load()
		}
		return sum
	}
	return Stats{
		LocalHits: n(localHit), SharedHits: n(sharedHit), StaleHits: n(staleHit), Loaded: n(loaded),
		Invalid: n(invalid), Filtered: n(filtered), Absent: n(absent), Blocked: n(blocked), Failed: n(failed),
		Loads: n(loads), LoadErrors: n(loadErrors), Shed: n(shed), Refreshes: n(refreshes),
		Unfiltered: n(unfiltered), CacheErrors: n(cacheErrors), InvalidationErrors: n(invalidationErrors),
		Checks: n(checks), FilterMisses: n(filterMisses), Unshared: n(unshared),
		Rebuilds: n(rebuilds), RebuildErrors: n(rebuildErrors),
	}
}
