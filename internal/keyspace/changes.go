package keyspace

import "sync"

// changes lists the entries that differ from the last snapshot. A snapshot takes the list, which ends
// an epoch, and reads the entries one by one while writes go on. If a write comes to an entry that the
// snapshot has yet to read, it first saves the entry's state in Snapshot.atCut. So the snapshot sees
// every entry as it was when the list was taken.
type changes struct {
	tracked bool
	epoch   uint32 // guarded by Keyspace.writers; never 0

	mu      sync.Mutex
	entries []*entry  // guarded by mu
	current *Snapshot // guarded by mu
}

func (c *changes) init(tracked bool) { c.tracked, c.epoch = tracked, 1 }

// touch must come before every change to an entry, under the locks of that change.
func (c *changes) touch(e *entry) {
	if c.tracked && e.epoch != c.epoch {
		c.list(e)
	}
}

func (c *changes) list(e *entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if snapshot := c.current; snapshot != nil && e.epoch == snapshot.epoch {
		snapshot.atCut[e] = e.capture(capture{})
	}
	e.epoch = c.epoch
	c.entries = append(c.entries, e)
}

// cut hands the list to a snapshot. It needs writers held exclusively.
func (c *changes) cut(snapshot *Snapshot) {
	c.mu.Lock()
	defer c.mu.Unlock()
	snapshot.epoch, snapshot.entries, snapshot.atCut = c.epoch, c.entries, map[*entry]capture{}
	c.epoch, c.entries, c.current = max(c.epoch+1, 1), nil, snapshot
}

// end reports whether the snapshot was still the current one.
func (c *changes) end(snapshot *Snapshot) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current != snapshot {
		return false
	}
	c.current = nil
	return true
}

// abandon forgets the list, and makes a snapshot under way fail.
func (c *changes) abandon() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries, c.current = nil, nil
}
