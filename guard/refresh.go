package guard

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/bloomd-io/bloomd/guard/internal/task"
)

const (
	preloadBatch = 500
	refreshBatch = 100
)

// Preload brings keys into the cache. Where a lookup would return [ErrOverloaded] or
// [ErrBusy], it waits and tries again, until ctx ends. It skips invalid keys.
func (g *Guard[K, V]) Preload(ctx context.Context, keys ...K) error {
	for chunk := range slices.Chunk(keys, preloadBatch) {
		pending := slices.DeleteFunc(slices.Clone(chunk), func(key K) bool { return !g.isValid(key) })
		for len(pending) > 0 {
			lookups := make([]*lookup[K, V], len(pending))
			for i, key := range pending {
				lookups[i] = &lookup[K, V]{key: key, preload: true}
			}
			g.fetch(ctx, lookups)
			pending = pending[:0]
			for _, l := range lookups {
				uncached := l.found() && l.call != nil && l.call.id.purpose == forCheck
				if uncached || errors.Is(l.err, ErrOverloaded) || errors.Is(l.err, ErrBusy) {
					pending = append(pending, l.key)
				} else if l.err != nil {
					return l.err
				}
			}
			if len(pending) > 0 {
				if err := task.Sleep(ctx, lastPoll); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// Pin preloads keys and keeps them cached. They are refreshed before they expire,
// and loaded again after an invalidation or an eviction from Redis. While the database
// is failing, their values are served however old they are.
//
// Pinned keys do not count towards [Options.LocalSize] or [Options.LocalBytes].
// They stay pinned even if Pin returns the error of a load.
func (g *Guard[K, V]) Pin(ctx context.Context, keys ...K) error {
	if slices.ContainsFunc(keys, func(key K) bool { return !g.isValid(key) }) {
		return ErrInvalidKey
	}
	g.pin(keys, true)
	return g.Preload(ctx, keys...)
}

// Unpin lets keys expire like any other.
func (g *Guard[K, V]) Unpin(keys ...K) { g.pin(keys, false) }

func (g *Guard[K, V]) pin(keys []K, pinned bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, key := range keys {
		g.local.pin(key, pinned)
	}
}

// servesInOutage reports whether e, which may be nil, is a pinned value that has expired
// because its refreshes keep failing. A lookup gets it at once, without trying another load.
func (g *Guard[K, V]) servesInOutage(e *entry[K, V], now instant) bool {
	return e != nil && e.found && now >= e.stale && g.local.isPinned(e.key) && g.database.failures.holds(e.name)
}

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
