package guard

import (
	"context"
	"errors"
	"slices"

	"github.com/bloomd-io/bloomd/guard/internal/filter"
)

// Get returns the row of a key, or [ErrNotFound].
func (g *Guard[K, V]) Get(ctx context.Context, key K) (V, error) {
	var zero V
	if g.callers.isBlocked(ctx) {
		g.counters.add(blocked)
		return zero, ErrBlocked
	}
	if !g.isValid(key) {
		g.noteAbsent(ctx, invalid)
		return zero, ErrInvalidKey
	}
	e := g.local.get(key)
	if now := g.nowFor(e); g.local.serves(e, now) {
		return g.answer(ctx, e, localHit, now)
	}
	l := &lookup[K, V]{key: key}
	g.fetch(ctx, []*lookup[K, V]{l})
	return g.conclude(ctx, l)
}

// GetMany returns the rows of those keys that exist. It asks the filter once,
// reads Redis once and writes it once, whatever the number of keys. If some
// lookups fail, it returns the other rows with the first error.
func (g *Guard[K, V]) GetMany(ctx context.Context, keys []K) (map[K]V, error) {
	if g.callers.isBlocked(ctx) {
		g.counters.addMany(blocked, len(keys))
		return nil, ErrBlocked
	}
	rows := make(map[K]V, len(keys))
	var misses []*lookup[K, V]
	now := g.now()
	for _, key := range keys {
		if !g.isValid(key) {
			g.noteAbsent(ctx, invalid)
		} else if e := g.local.get(key); !g.local.serves(e, now) {
			misses = append(misses, &lookup[K, V]{key: key})
		} else if value, err := g.answer(ctx, e, localHit, now); err == nil {
			rows[key] = value
		}
	}
	g.fetch(ctx, misses)
	var first error
	for _, l := range misses {
		if value, err := g.conclude(ctx, l); err == nil {
			rows[l.key] = value
		} else if first == nil && !errors.Is(err, ErrNotFound) {
			first = err
		}
	}
	return rows, first
}

// A lookup is a key that the local cache could not answer for.
type lookup[K comparable, V any] struct {
	key     K
	name    string
	call    *call[K, V] // that it waits for
	preload bool        // it comes from Preload, which waits for the load even if there is a stale value
	leader  bool        // it started that call
	result[K, V]
}

// A result is an entry and where it came from, a denial by the filter, or an error.
type result[K comparable, V any] struct {
	entry  *entry[K, V]
	source counter
	err    error
}

func (r result[K, V]) found() bool { return r.entry != nil && r.entry.found }

// fetch gives each lookup its result.
func (g *Guard[K, V]) fetch(ctx context.Context, lookups []*lookup[K, V]) {
	if len(lookups) == 0 {
		return
	}
	if !g.tasks.Enter() {
		failAll(lookups, ErrClosed)
		return
	}
	defer g.tasks.Leave()
	began := g.now()
	for _, l := range lookups {
		l.name = g.name(l.key)
	}
	for pending := g.askFilter(ctx, lookups, began); len(pending) > 0; {
		if err := ctx.Err(); err != nil {
			failAll(pending, err)
			return
		}
		g.join(ctx, pending)
		pending = slices.DeleteFunc(pending, func(l *lookup[K, V]) bool {
			if l.call == nil {
				return true
			}
			l.result = g.await(ctx, l)
			if l.err != nil {
				return true
			}
			if !l.entry.found && l.entry.key != l.key && g.spelling(l.key) != "" {
				return false // the database was asked for another spelling
			}
			// A result that is older than this lookup may be out of date:
			//
			//  1. A call reads the row.
			//  2. Another process writes the row, and its Write returns.
			//  3. This lookup begins, and joins the call before the invalidation arrives.
			//
			// So the lookup tries again. The next call starts after it began.
			return g.shared == nil || l.entry.asOf >= began
		})
	}
}

// A snapshot is the state of the guard when it asked the filter.
type snapshot struct {
	at               instant
	drops, rowsFound uint64
}

// askFilter returns the lookups that go on to Redis and the loader, and gives
// results to the rest. Without a filter that can be trusted, all go on.
func (g *Guard[K, V]) askFilter(ctx context.Context, lookups []*lookup[K, V], now instant) (passed []*lookup[K, V]) {
	if g.filter == nil {
		return slices.Clone(lookups)
	}
	names := make([]string, 0, len(lookups))
	asked := make([]*lookup[K, V], 0, len(lookups))
	q := snapshot{now, g.local.drops.Load(), g.rowsFound.Load()}
	for _, l := range lookups {
		// The filter is skipped for a key with a cached value, which exists, and for one whose add is still to be retried.
		if g.local.fallback(l.key, q.at) != nil || g.unadded.holds(l.name) {
			passed = append(passed, l)
		} else {
			names, asked = append(names, l.name), append(asked, l)
		}
	}
	if len(asked) == 0 {
		return passed
	}
	found, err := g.filter.MayContain(ctx, names)
	if err != nil {
		g.counters.addMany(unfiltered, len(asked))
		if errors.Is(err, filter.ErrUntrusted) {
			g.noteFilterUnusable()
		}
		return append(passed, asked...)
	}
	denied := asked[:0]
	for i, l := range asked {
		if found[i] {
			passed = append(passed, l)
		} else {
			l.source, denied = filtered, append(denied, l)
		}
	}
	g.check(ctx, denied, q.at)
	return append(passed, g.reconsider(denied, q)...)
}

// conclude turns a lookup's result into the caller's.
func (g *Guard[K, V]) conclude(ctx context.Context, l *lookup[K, V]) (V, error) {
	var zero V
	switch {
	case l.source == filtered:
		g.noteAbsent(ctx, filtered)
		return zero, ErrNotFound
	case l.err == nil:
		return g.answer(ctx, l.entry, l.source, g.now())
	}
	if e := g.local.fallback(l.key, g.now()); e != nil && ctx.Err() == nil && !errors.Is(l.err, ErrClosed) {
		g.counters.add(staleHit)
		return e.value, nil
	}
	g.counters.add(failed)
	return zero, l.err
}

// answer serves an entry, and has it refreshed if it is stale.
func (g *Guard[K, V]) answer(ctx context.Context, e *entry[K, V], source counter, now instant) (V, error) {
	if !e.found {
		g.noteAbsent(ctx, absent)
		return e.value, ErrNotFound
	}
	if now >= e.fresh && source != loaded {
		source = staleHit
		g.refresher.request(e.key)
	}
	if scatter(g.counters.add(source), sampleBits) == 0 {
		g.refresher.sample(e.key)
	}
	return e.value, nil
}

func (g *Guard[K, V]) isValid(key K) bool { return g.options.Valid == nil || g.options.Valid(key) }

func (g *Guard[K, V]) noteAbsent(ctx context.Context, reason counter) {
	g.counters.add(reason)
	g.callers.countAbsent(ctx)
}

func failAll[K comparable, V any](lookups []*lookup[K, V], err error) {
	for _, l := range lookups {
		l.err = err
	}
}
