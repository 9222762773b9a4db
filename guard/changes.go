package guard

import (
	"hash/maphash"
	"sync"
	"time"
)

// changes holds the keys that were invalidated within the last ReplicaLag. A load of such
// a key may read the old row from a replica, so its result is cached only until the lag has passed.
//
// Redis records the same deadline, for guards that missed the invalidation. This copy
// covers writers that delete the key without recording it, and loads that do not use Redis.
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
