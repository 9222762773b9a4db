package script

import (
	"container/list"
	"sync"
)

// A Cache holds compiled scripts up to a size, and drops the least recently used. It is safe for concurrent use.
//
// Scripts that only EVAL has sent go before any that SCRIPT LOAD has. An application that builds a new
// source for each call then cannot push out the scripts that others send by name inside a pipeline.
type Cache struct {
	limit     int64
	afford    func(bytes int64) bool
	compiling sync.Mutex // allows one compilation at a time, so that short scripts need not be charged to a client

	mu      sync.Mutex // guards the rest
	scripts map[Digest]*list.Element
	queues  [2]list.List // of *Script, by Origin, the most recently used first
	origins map[Digest]Origin
	size    int64
}

// An Origin is how a script came into the cache.
type Origin int

// The origins, in the order in which their scripts are dropped.
const (
	Evaluated Origin = iota
	Loaded
)

// NewCache returns a cache of at most limit bytes. It also asks afford whether it may have
// each new size. The script that was added last is kept even if it does not fit.
func NewCache(limit int64, afford func(bytes int64) bool) *Cache {
	c := &Cache{limit: limit, afford: afford}
	c.Flush()
	return c
}

// Get returns a script, or nil.
func (c *Cache) Get(digest Digest) *Script {
	c.mu.Lock()
	defer c.mu.Unlock()
	element := c.scripts[digest]
	if element == nil {
		return nil
	}
	if element.Prev() != nil {
		c.queues[c.origins[digest]].MoveToFront(element)
	}
	return element.Value.(*Script)
}

// Add returns the script of a source, which it compiles unless it has it.
func (c *Cache) Add(source []byte, origin Origin) (s *Script, err error) {
	if s = c.Get(DigestOf(source)); s != nil && origin == Evaluated {
		return s, nil
	} else if s == nil {
		c.compiling.Lock()
		s, err = Compile(source)
		c.compiling.Unlock()
		if err != nil {
			return nil, err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.scripts[s.Digest] != nil {
		origin = max(origin, c.origins[s.Digest])
		c.remove(s.Digest)
	}
	for i := range c.queues {
		for queue := &c.queues[i]; !c.fits(c.size+s.size) && queue.Len() > 0; {
			c.remove(queue.Back().Value.(*Script).Digest)
		}
	}
	c.scripts[s.Digest], c.origins[s.Digest], c.size = c.queues[origin].PushFront(s), origin, c.size+s.size
	return s, nil
}

func (c *Cache) fits(size int64) bool { return size <= c.limit && c.afford(size) }

// CostOfAdding returns the memory that the caller must reserve before it calls Add.
func (c *Cache) CostOfAdding(source []byte) int64 {
	const short = 1 << 10
	if len(source) <= short || len(source) > MaxSource || c.Get(DigestOf(source)) != nil {
		return 0
	}
	return compileCost(viewString(source))
}

func (c *Cache) remove(digest Digest) {
	c.size -= c.queues[c.origins[digest]].Remove(c.scripts[digest]).(*Script).size
	delete(c.scripts, digest)
	delete(c.origins, digest)
}

// Flush drops all scripts.
func (c *Cache) Flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.scripts, c.origins, c.queues, c.size = map[Digest]*list.Element{}, map[Digest]Origin{}, [2]list.List{}, 0
	c.afford(0)
}

// Stats returns how many scripts there are, and their bytes.
func (c *Cache) Stats() (scripts int, bytes int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.scripts), c.size
}
