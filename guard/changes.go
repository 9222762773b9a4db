package guard

import (
	"hash/maphash"
	"sync"
	"time"
)

// changes holds the keys that were invalidated within the last ReplicaLag. A
// load of one may read the old row, and is cached only until that time is over.
//
// Redis keeps the same note for guards that did not hear of the change. This
// one is for writers that only delete, and for loads without Redis.
type changes struct {
	lag  time.Duration
	seed maphash.Seed

	mu           sync.Mutex
	newer, older map[uint64]instant // by the hash of a name: when its lag is over
	rotated      instant
}

func (c *changes) add(names []string, now instant) {
	if c.lag == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.newer == nil {
		c.newer = map[uint64]instant{}
	}
	for _, name := range names {
		c.newer[maphash.String(c.seed, name)] = now + c.lag
	}
}

// settles returns the instant from which replicas have the key's last change.
func (c *changes) settles(name string) instant {
	hash := maphash.String(c.seed, name)
	c.mu.Lock()
	defer c.mu.Unlock()
	return max(c.newer[hash], c.older[hash])
}

func (c *changes) sweep(now instant) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if now-c.rotated >= c.lag {
		c.newer, c.older, c.rotated = nil, c.newer, now
	}
}
