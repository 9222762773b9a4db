package guard

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxBacklog  = 100_000
	retryPeriod = 200 * time.Millisecond
	retryBatch  = 1000
)

// retryBacklogs repeats the adds to the filter and the deletes from Redis that failed. It tries each even if the other fails.
func (g *Guard[K, V]) retryBacklogs(ctx context.Context) {
	g.unadded.retry(func(names []string) error {
		err := g.addCommitted(ctx, names)
		if err == nil && g.shared != nil {
			g.undeleted.add(names) // other guards may have cached the filter's denial
		}
		return err
	})
	g.undeleted.retry(func(names []string) error { return g.shared.Invalidate(ctx, names, false) })
}

// pendingInvalidations returns the number of keys in either backlog.
func (g *Guard[K, V]) pendingInvalidations() int {
	g.unadded.mu.Lock()
	defer g.unadded.mu.Unlock()
	pending := int(g.undeleted.size.Load())
	for name := range g.unadded.keys {
		if !g.undeleted.holds(name) {
			pending++
		}
	}
	return pending
}

// A backlog holds the keys whose change could not be sent to one server, the filter's or Redis.
// Until it has been sent, this process does not ask that server about those keys.
type backlog struct {
	size atomic.Int64

	mu       sync.Mutex
	failures uint64
	keys     map[string]uint64 // the value of failures when each key last failed
}

func (b *backlog) holds(name string) bool {
	if b.size.Load() == 0 {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.keys[name] != 0
}

// add reports whether there was room for all names.
func (b *backlog) add(names []string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.keys == nil {
		b.keys = map[string]uint64{}
	}
	b.failures++
	all := true
	for _, name := range names {
		if len(b.keys) < maxBacklog || b.keys[name] != 0 {
			b.keys[name] = b.failures
		} else {
			all = false
		}
	}
	b.size.Store(int64(len(b.keys)))
	return all
}

// retry sends batches until the backlog is empty or one fails.
func (b *backlog) retry(send func(names []string) error) {
	for {
		batch := b.some()
		if len(batch) == 0 || send(slices.Collect(maps.Keys(batch))) != nil {
			return
		}
		b.remove(batch)
	}
}

func (b *backlog) some() map[string]uint64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	batch := map[string]uint64{}
	for name, failure := range b.keys {
		if batch[name] = failure; len(batch) == retryBatch {
			break
		}
	}
	return batch
}

// remove keeps the keys that were written, and failed, again during the retry.
func (b *backlog) remove(batch map[string]uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for name, failure := range batch {
		if b.keys[name] == failure {
			delete(b.keys, name)
		}
	}
	b.size.Store(int64(len(b.keys)))
}
