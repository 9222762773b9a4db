package guard

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bloomd-io/bloomd/guard/internal/shared"
	"github.com/bloomd-io/bloomd/guard/internal/task"
)

const (
	firstPoll, lastPoll = 2 * time.Millisecond, 50 * time.Millisecond // for another process's load

	// Without LoadMany, a batch loads this many keys at once. It starts loads for
	// one round only, and then stores them, well before their locks expire.
	batchConcurrency = 16
	roundLength      = time.Second
)

// lease is how long a Redis lock lasts: as long as its holder can need it.
func (g *Guard[K, V]) lease() time.Duration {
	return g.options.Timeout + roundLength + g.options.Limit.MaxWait + g.options.Limit.Timeout
}

// load finishes a batch of calls. A value that Redis keeps fresh for no longer
// than margin is loaded again.
func (g *Guard[K, V]) load(ctx context.Context, calls []*call[K, V], margin time.Duration) {
	giveUp := g.now() + 2*g.lease()
	for poll := firstPoll; ; poll = min(2*poll, lastPoll) {
		ours, theirs := g.claim(ctx, calls, margin)
		if len(theirs) > 0 && (g.options.NoWait || g.now() > giveUp) {
			g.failCalls(theirs, ErrBusy)
			theirs = nil
		}
		if calls = append(theirs, g.fill(ctx, ours)...); len(calls) == 0 {
			return
		}
		if err := task.Sleep(ctx, poll); err != nil {
			g.failCalls(calls, err)
			return
		}
	}
}

func (g *Guard[K, V]) failCalls(calls []*call[K, V], err error) {
	for _, c := range calls {
		c.err = err
		g.finish(c, false)
	}
}

// claim finishes the calls that Redis has an entry for. It returns those that
// this process is to load, with the lock or for want of Redis, and those to ask
// about again.
func (g *Guard[K, V]) claim(ctx context.Context, calls []*call[K, V], margin time.Duration) (ours, theirs []*call[K, V]) {
	if g.shared == nil {
		return calls, nil
	}
	without := func(c *call[K, V]) {
		if c.spare == nil {
			ours = append(ours, c)
			return
		}
		c.entry, c.source = c.spare, localHit
		g.finish(c, false)
	}
	var asked []*call[K, V]
	for _, c := range calls {
		if g.backlog.holds(c.id.name) {
			without(c) // Redis still has the old value
		} else {
			asked = append(asked, c)
		}
	}
	asOf := g.now()
	g.shared.Read(ctx, slotsOf(asked), margin, g.lease())
	for _, c := range asked {
		switch {
		case c.slot.Err != nil:
			g.counters.add(cacheErrors)
			without(c)
		case c.slot.Locked:
			ours = append(ours, c)
		case c.slot.Payload != "" && g.decode(c, asOf):
			g.finish(c, true)
		default:
			c.markSlow()
			theirs = append(theirs, c)
		}
	}
	return ours, theirs
}

// fill loads calls, stores their rows in Redis and finishes them. It returns the
// calls whose turn did not come in this round.
func (g *Guard[K, V]) fill(ctx context.Context, calls []*call[K, V]) (left []*call[K, V]) {
	if len(calls) == 0 {
		return nil
	}
	for _, c := range calls {
		c.markSlow()
	}
	tried := g.query(ctx, calls)

	locked := slices.DeleteFunc(slices.Clone(calls), func(c *call[K, V]) bool { return !c.slot.Locked })
	for _, c := range locked {
		c.slot.Entry = g.encode(c.entry)
	}
	unlocked := g.now()
	if len(locked) > 0 {
		g.shared.Unlock(ctx, slotsOf(locked))
	}
	overtaken := map[*call[K, V]]bool{}
	for _, c := range locked {
		switch {
		case c.slot.Err != nil:
			g.counters.add(cacheErrors)
		case !c.slot.Stored:
			overtaken[c] = true // by an invalidation, or by another fill
		case c.entry != nil:
			c.entry.asOf = unlocked
		}
	}
	for _, c := range calls[:tried] {
		g.finish(c, !overtaken[c])
	}
	return calls[tried:]
}

// query gives results from the database to the first calls, and returns their number.
func (g *Guard[K, V]) query(ctx context.Context, calls []*call[K, V]) int {
	start := g.now()
	if len(calls) > 1 && g.options.LoadMany != nil {
		keys := make([]K, len(calls))
		for i, c := range calls {
			keys[i] = c.key
		}
		rows, err := limited(ctx, g.database, func(ctx context.Context) (map[K]V, error) { return g.options.LoadMany(ctx, keys) })
		if errors.Is(err, ErrNotFound) {
			err = nil // the rows say which
		}
		for _, c := range calls {
			if value, found := rows[c.key]; found || err != nil {
				g.setLoaded(c, start, value, err)
			} else {
				g.setLoaded(c, start, value, ErrNotFound)
			}
		}
		return len(calls)
	}

	var taken atomic.Int64
	work := func() {
		for first := true; first || g.now()-start < roundLength; first = false {
			i := int(taken.Add(1)) - 1
			if i >= len(calls) {
				return
			}
			c := calls[i]
			value, err := limited(ctx, g.database, func(ctx context.Context) (V, error) { return g.loader(ctx, c.key) })
			g.setLoaded(c, start, value, err)
		}
	}
	var helpers sync.WaitGroup
	if !calls[0].id.refresh { // a refresh worker makes one load at a time
		for range min(len(calls), g.database.batchWidth()) - 1 {
			helpers.Go(work)
		}
	}
	work()
	helpers.Wait()
	return min(int(taken.Load()), len(calls))
}

func (g *Guard[K, V]) setLoaded(c *call[K, V], asOf instant, value V, err error) {
	c.source = loaded
	switch {
	case err == nil:
		fresh := g.now() + g.jittered(g.options.TTL)
		c.entry = g.newEntry(c, true, asOf, fresh, fresh+g.options.StaleFor)
		c.entry.value = value
	case errors.Is(err, ErrNotFound):
		fresh := g.now() + g.jittered(g.options.AbsentTTL)
		c.entry = g.newEntry(c, false, asOf, fresh, fresh)
	default:
		c.err = err
	}
}

func (g *Guard[K, V]) newEntry(c *call[K, V], found bool, asOf, fresh, stale instant) *entry[K, V] {
	e := &entry[K, V]{key: c.key, name: c.id.name, found: found, asOf: asOf, fresh: fresh, stale: stale}
	switch {
	case g.shared == nil:
		e.recheck = stale
	case found || g.options.LocalAbsences:
		e.recheck = min(stale, g.now()+g.jittered(g.options.LocalTTL))
	}
	return e
}

// jittered only ever shortens a time to live, which so stays an upper bound.
func (g *Guard[K, V]) jittered(ttl time.Duration) time.Duration {
	return ttl - time.Duration(float64(ttl)*g.options.Jitter*rand.Float64())
}

func slotsOf[K comparable, V any](calls []*call[K, V]) []*shared.Slot {
	slots := make([]*shared.Slot, len(calls))
	for i, c := range calls {
		slots[i] = &c.slot
	}
	return slots
}
