package guard

import (
	"context"
	"errors"
	"slices"

	"github.com/bloomd-io/bloomd/guard/internal/task"
)

const preloadBatch = 500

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
