package guard

import (
	"context"

	"github.com/bloomd-io/bloomd/guard/internal/shared"
)

// A call fetches one key for all the lookups in this process that want it.
// It runs in a goroutine of its own, so no caller's cancellation ends it.
//
// It differs from x/sync's singleflight in two ways. Calls run in batches. And an invalidation
// removes a call from Guard.calls: its waiting lookups still get the result, but that is not cached.
type call[K comparable, V any] struct {
	id   callID
	key  K
	slot shared.Slot
	// spare is set for a refresh that only checks whether Redis still holds a key that is not due.
	// If Redis is down, the call returns this local entry and does not load the row.
	spare *entry[K, V]

	alone       bool    // a LoadMany that included it failed, so it is loaded by itself
	uncached    bool    // its row's TTL is below zero
	settles     instant // until when a replica may lack the row's last change
	sharedUntil instant // until when Redis may keep what it loaded

	slow   chan struct{} // closed when it has to load or wait for a load
	isSlow bool
	done   chan struct{} // closed when result is set
	result[K, V]
}

type callID struct {
	name    string
	purpose purpose
}

// Each purpose has its own calls: a lookup need not wait for a refresh, and a check does not ask Redis.
type purpose int

const (
	forLookup purpose = iota
	forRefresh
	forCheck
	purposes
)

// newCall registers a call. The caller holds g.mu.
func (g *Guard[K, V]) newCall(key K, id callID) *call[K, V] {
	c := &call[K, V]{id: id, key: key, slot: shared.Slot{Key: id.name, Absent: shared.AbsentTag + g.spelling(key)}, slow: make(chan struct{}), done: make(chan struct{})}
	g.calls[id] = c
	return c
}

// join gives each lookup a call or a result, and starts the new calls as one batch.
func (g *Guard[K, V]) join(ctx context.Context, lookups []*lookup[K, V]) {
	var batch []*call[K, V]
	g.mu.Lock()
	now := g.now()
	for _, l := range lookups {
		// A call may have finished since the lookup missed.
		if e := g.local.peek(l.key); g.local.serves(e, now) || g.servesInOutage(e, now) {
			l.call, l.result = nil, result[K, V]{entry: e, source: localHit}
			continue
		}
		l.call = g.calls[callID{l.name, forLookup}]
		if l.call == nil && g.local.fallback(l.key, now) == nil {
			l.call = g.calls[callID{l.name, forRefresh}]
		}
		if l.leader = l.call == nil; l.leader {
			l.call = g.newCall(l.key, callID{l.name, forLookup})
			batch = append(batch, l.call)
		}
	}
	g.mu.Unlock()
	g.start(ctx, batch)
}

// start runs a batch of calls of one purpose to its end, whatever becomes of the caller.
func (g *Guard[K, V]) start(ctx context.Context, batch []*call[K, V]) {
	if len(batch) == 0 {
		return
	}
	g.tasks.Go(func() {
		ctx, cancel := g.tasks.Bind(context.WithoutCancel(ctx))
		defer cancel()
		if batch[0].id.purpose == forCheck {
			g.runChecks(ctx, batch)
		} else {
			g.load(ctx, batch)
		}
	})
}

// await returns the call's result, unless the caller will not wait for it.
func (g *Guard[K, V]) await(ctx context.Context, l *lookup[K, V]) result[K, V] {
	var busy chan struct{}
	err := g.reasonNotToWait(l)
	if err != nil {
		busy = l.call.slow
	}
	select {
	case <-l.call.done:
		return l.call.result
	case <-busy:
	case <-ctx.Done():
		err = ctx.Err()
	}
	select {
	case <-l.call.done:
		return l.call.result
	default:
		return result[K, V]{err: err}
	}
}

// reasonNotToWait returns nil if the lookup should wait for a load. Otherwise it waits only for Redis,
// and gets this error if the row has to be loaded. That is so with NoWait, and when the
// key's last load timed out and there is a stale value to serve.
func (g *Guard[K, V]) reasonNotToWait(l *lookup[K, V]) error {
	if g.options.NoWait && !l.leader {
		return ErrBusy
	}
	if l.preload || g.local.fallback(l.key, g.now()) == nil {
		return nil
	}
	return g.database.failures.lastTimeout(l.name)
}

func (c *call[K, V]) markSlow() {
	if !c.isSlow {
		c.isSlow = true
		close(c.slow)
	}
}

// finish hands the call's result to its lookups, and with keep to the local cache.
func (g *Guard[K, V]) finish(c *call[K, V], keep bool) {
	if c.err != nil && g.tasks.Context().Err() != nil {
		c.err = ErrClosed
	}
	g.mu.Lock()
	if g.calls[c.id] == c {
		delete(g.calls, c.id)
		if keep && c.err == nil {
			g.local.put(c.entry)
		}
	}
	g.mu.Unlock()
	close(c.done)
}
