package guard

import (
	"context"
	"errors"
	"slices"
	"time"
)

const refreshBatch = 100

// HotKeys lists the keys that this guard served at [Options.HotRate] or more in
// the last second, hottest first. It goes by a sample of the lookups.
func (g *Guard[K, V]) HotKeys() []K { return slices.Clone(g.refresher.hotKeys()) }

func (g *Guard[K, V]) refreshPeriod() time.Duration {
	return min(max(g.options.TTL/refreshShare/4, 5*time.Millisecond), time.Second)
}

// keepFresh queues the hot and pinned keys that need attention.
func (g *Guard[K, V]) keepFresh() {
	g.refresher.allowRequests()
	for _, key := range g.refresher.hotKeys() {
		if e := g.local.peek(key); e != nil && e.found && g.isDue(e) {
			g.refresher.request(key)
		}
	}
	for key := range g.local.pinned.All() {
		// Only a read shows whether Redis has evicted a key.
		if g.shared != nil || g.isDue(g.local.peek(key)) {
			select {
			case g.refresher.queue <- key:
			case <-g.tasks.Context().Done():
				return
			}
		}
	}
}

// isDue reports whether e, which may be nil, needs a refresh.
func (g *Guard[K, V]) isDue(e *entry[K, V]) bool { return e == nil || g.now() >= e.due }

// refreshQueued refreshes keys from the queue until the guard is closed. RefreshWorkers goroutines run it.
func (g *Guard[K, V]) refreshQueued() {
	ctx := g.tasks.Context()
	for {
		select {
		case key := <-g.refresher.queue:
			g.refresh(ctx, g.gather(key))
		case <-ctx.Done():
			return
		}
	}
}

// gather adds waiting keys to the first, where a batch saves round trips.
func (g *Guard[K, V]) gather(first K) []K {
	keys := []K{first}
	for len(keys) < refreshBatch && (g.shared != nil || g.options.LoadMany != nil) {
		select {
		case key := <-g.refresher.queue:
			keys = append(keys, key)
		default:
			return keys
		}
	}
	return keys
}

func (g *Guard[K, V]) refresh(ctx context.Context, keys []K) {
	names := g.names(keys)
	var calls []*call[K, V]
	g.mu.Lock()
	for i, key := range keys {
		id := callID{names[i], forRefresh}
		if g.calls[id] != nil {
			continue
		}
		// Leave the key to a lookup that is fetching it, unless that may only get the stale value from Redis.
		e := g.local.peek(key)
		if g.calls[callID{id.name, forLookup}] != nil && (e == nil || g.shared == nil) {
			continue
		}
		if due := g.isDue(e); due || g.shared != nil {
			c := g.newCall(key, id)
			if !due {
				c.spare = e
			}
			calls = append(calls, c)
		}
	}
	g.mu.Unlock()
	if len(calls) > 0 {
		g.load(ctx, calls)
	}
	for _, c := range calls {
		switch {
		case c.source != loaded || errors.Is(c.err, ErrOverloaded) || errors.Is(c.err, ErrClosed):
		case c.err != nil:
			g.refreshLog.Do(func() { g.options.Logger.Warn("a refresh failed", "error", c.err) })
		default:
			g.counters.add(refreshes)
		}
	}
}
