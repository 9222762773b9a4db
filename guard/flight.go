package guard

import (
	"context"

	"github.com/bloomd-io/bloomd/guard/internal/shared"
)

// A flight fetches one key for all the lookups in this process that want it.
// It runs in a goroutine of its own, so no caller's cancellation ends it.
//
// Unlike x/sync's singleflight, flights travel in batches, and an invalidation
// takes one off the board: it still answers those who wait, but is not cached.
type flight[K comparable, V any] struct {
	id   flightID
	key  K
	slot shared.Slot
	// A refresh that only checks on Redis has a local entry to spare it a load in an outage.
	spare *entry[K, V]

	slow   chan struct{} // closed when it has to load or wait for a load
	isSlow bool
	done   chan struct{} // closed when result is set
	result[K, V]
}

// Refreshes fly apart from lookups, which need not wait for them.
type flightID struct {
	name    string
	refresh bool
}

// newFlight puts a flight on the board. The caller holds g.mu.
func (g *Guard[K, V]) newFlight(key K, id flightID) *flight[K, V] {
	f := &flight[K, V]{id: id, key: key, slot: shared.Slot{Key: id.name}, slow: make(chan struct{}), done: make(chan struct{})}
	g.flights[id] = f
	return f
}

// board gives each lookup a flight or a result, and starts the new flights as one batch.
func (g *Guard[K, V]) board(ctx context.Context, lookups []*lookup[K, V]) {
	var batch []*flight[K, V]
	g.mu.Lock()
	now := g.now()
	for _, l := range lookups {
		// A flight may have landed since the lookup missed.
		if e := g.local.peek(l.key); g.local.serves(e, now) {
			l.flight, l.result = nil, result[K, V]{entry: e, source: localHit}
			continue
		}
		l.flight = g.flights[flightID{name: l.name}]
		if l.flight == nil && g.local.fallback(l.key, now) == nil {
			l.flight = g.flights[flightID{name: l.name, refresh: true}]
		}
		if l.pilot = l.flight == nil; l.pilot {
			l.flight = g.newFlight(l.key, flightID{name: l.name})
			batch = append(batch, l.flight)
		}
	}
	g.mu.Unlock()
	if len(batch) > 0 {
		g.tasks.Go(func() {
			ctx, cancel := g.tasks.Bind(context.WithoutCancel(ctx))
			defer cancel()
			g.fly(ctx, batch, shared.AnyAge)
		})
	}
}

// await returns the flight's result, unless the caller will not wait for it.
func (g *Guard[K, V]) await(ctx context.Context, l *lookup[K, V]) result[K, V] {
	var impatience chan struct{}
	if g.options.NoWait && !l.pilot {
		impatience = l.flight.slow
	}
	var err error
	select {
	case <-l.flight.done:
		return l.flight.result
	case <-impatience:
		err = ErrBusy
	case <-ctx.Done():
		err = ctx.Err()
	}
	select {
	case <-l.flight.done:
		return l.flight.result
	default:
		return result[K, V]{err: err}
	}
}

func (f *flight[K, V]) turnSlow() {
	if !f.isSlow {
		f.isSlow = true
		close(f.slow)
	}
}

// land hands the flight's result to its lookups, and with keep to the local cache.
func (g *Guard[K, V]) land(f *flight[K, V], keep bool) {
	if f.err != nil && g.tasks.Context().Err() != nil {
		f.err = ErrClosed
	}
	g.mu.Lock()
	if g.flights[f.id] == f {
		delete(g.flights, f.id)
		if keep && f.err == nil {
			g.local.put(f.entry)
		}
	}
	g.mu.Unlock()
	close(f.done)
}

// forget drops what this process holds, or is about to hold, for some keys.
func (g *Guard[K, V]) forget(names ...string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, name := range names {
		delete(g.flights, flightID{name: name})
		delete(g.flights, flightID{name: name, refresh: true})
		g.local.drop(name)
	}
}
