package keyspace

import (
	"sync"
	"time"
)

const (
	// A filter is near its capacity once it is nearPercent full.
	nearPercent = 90
	// It is overgrown once it holds overgrowth times the items that it was reserved for.
	overgrowth = 10

	// censusBatch is how many filters are looked at between chances for others to take the locks.
	censusBatch = 512
	// Up to promptCensus filters are counted whenever that is asked for.
	promptCensus = 10_000
	// More are counted in the background, and a count is reused for censusRest times as long as it took.
	censusRest = 500
)

// A Census counts filters by how full they are.
type Census struct {
	NearGrowth int // near their capacity, and able to grow
	NearFull   int // near or at their capacity, and non-scaling
	Full       int // those of NearFull that refuse new items
	Overgrown  int
	At         time.Time // when the counting began
}

// census keeps the last count of a large keyspace. Counting as filters change would cost every add.
type census struct {
	mu       sync.Mutex // guards the rest. It is taken before Keyspace.index
	last     Census
	next     time.Time
	counting bool
}

// Census counts the filters, or returns a recent count if there are many. It is not for use inside Atomically.
func (k *Keyspace) Census() Census {
	filters := 0
	for _, keys := range k.Stats().Keys {
		filters += keys
	}
	c := &k.census
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.counting:
	case filters <= promptCensus || c.last.At.IsZero():
		c.keep(k.count())
	case time.Now().After(c.next):
		c.counting = true
		go func() {
			counted, took := k.count()
			c.mu.Lock()
			defer c.mu.Unlock()
			c.keep(counted, took)
		}()
	}
	return c.last
}

func (c *census) keep(counted Census, took time.Duration) {
	c.last, c.next, c.counting = counted, time.Now().Add(censusRest*took), false
}

// count may miss a filter, or count one twice, when keys are deleted meanwhile. took leaves out the waits for the index.
func (k *Keyspace) count() (c Census, took time.Duration) {
	c.At = time.Now()
	for db := range Databases {
		for from, more := 0, true; more; from += censusBatch {
			k.index.RLock()
			began, now, entries := time.Now(), k.clock.now(), k.databases[db].entries
			for _, e := range entries[min(from, len(entries)):min(from+censusBatch, len(entries))] {
				c.add(e, now)
			}
			more, took = from+censusBatch < len(entries), took+time.Since(began)
			k.index.RUnlock()
		}
	}
	return c, took
}

func (c *Census) add(e *entry, now int64) {
	e.mu.Lock()
	items, capacity := e.stack.Usage(now)
	e.mu.Unlock()
	params := e.stack.Params()
	switch {
	case float64(items)*100 < float64(capacity)*nearPercent:
	case params.Expansion != 0:
		c.NearGrowth++
	default:
		if c.NearFull++; items >= capacity {
			c.Full++
		}
	}
	if items/overgrowth >= params.Capacity {
		c.Overgrown++
	}
}
