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

// fly lands a batch of flights. A value that Redis keeps fresh for no longer
// than margin is loaded again.
func (g *Guard[K, V]) fly(ctx context.Context, flights []*flight[K, V], margin time.Duration) {
	giveUp := g.now() + 2*g.lease()
	for poll := firstPoll; ; poll = min(2*poll, lastPoll) {
		ours, theirs := g.claim(ctx, flights, margin)
		if len(theirs) > 0 && (g.options.NoWait || g.now() > giveUp) {
			g.landAll(theirs, ErrBusy)
			theirs = nil
		}
		if flights = append(theirs, g.fill(ctx, ours)...); len(flights) == 0 {
			return
		}
		if err := task.Sleep(ctx, poll); err != nil {
			g.landAll(flights, err)
			return
		}
	}
}

func (g *Guard[K, V]) landAll(flights []*flight[K, V], err error) {
	for _, f := range flights {
		f.err = err
		g.land(f, false)
	}
}

// claim lands the flights that Redis has an entry for. It returns those that
// this process is to load, with the lock or for want of Redis, and those to ask
// about again.
func (g *Guard[K, V]) claim(ctx context.Context, flights []*flight[K, V], margin time.Duration) (ours, theirs []*flight[K, V]) {
	if g.shared == nil {
		return flights, nil
	}
	without := func(f *flight[K, V]) {
		if f.spare == nil {
			ours = append(ours, f)
			return
		}
		f.entry, f.source = f.spare, localHit
		g.land(f, false)
	}
	var asked []*flight[K, V]
	for _, f := range flights {
		if g.backlog.holds(f.id.name) {
			without(f) // Redis still has the old value
		} else {
			asked = append(asked, f)
		}
	}
	asOf := g.now()
	g.shared.Read(ctx, slotsOf(asked), margin, g.lease())
	for _, f := range asked {
		switch {
		case f.slot.Err != nil:
			g.counters.add(cacheErrors)
			without(f)
		case f.slot.Locked:
			ours = append(ours, f)
		case f.slot.Payload != "" && g.decode(f, asOf):
			g.land(f, true)
		default:
			f.turnSlow()
			theirs = append(theirs, f)
		}
	}
	return ours, theirs
}

// fill loads flights, stores their rows in Redis and lands them. It returns the
// flights whose turn did not come in this round.
func (g *Guard[K, V]) fill(ctx context.Context, flights []*flight[K, V]) (left []*flight[K, V]) {
	if len(flights) == 0 {
		return nil
	}
	for _, f := range flights {
		f.turnSlow()
	}
	tried := g.query(ctx, flights)

	locked := slices.DeleteFunc(slices.Clone(flights), func(f *flight[K, V]) bool { return !f.slot.Locked })
	for _, f := range locked {
		f.slot.Entry = g.encode(f.entry)
	}
	unlocked := g.now()
	if len(locked) > 0 {
		g.shared.Unlock(ctx, slotsOf(locked))
	}
	overtaken := map[*flight[K, V]]bool{}
	for _, f := range locked {
		switch {
		case f.slot.Err != nil:
			g.counters.add(cacheErrors)
		case !f.slot.Stored:
			overtaken[f] = true // by an invalidation, or by another fill
		case f.entry != nil:
			f.entry.asOf = unlocked
		}
	}
	for _, f := range flights[:tried] {
		g.land(f, !overtaken[f])
	}
	return flights[tried:]
}

// query gives results from the database to the first flights, and returns their number.
func (g *Guard[K, V]) query(ctx context.Context, flights []*flight[K, V]) int {
	start := g.now()
	if len(flights) > 1 && g.options.LoadMany != nil {
		keys := make([]K, len(flights))
		for i, f := range flights {
			keys[i] = f.key
		}
		rows, err := limited(ctx, g.database, func(ctx context.Context) (map[K]V, error) { return g.options.LoadMany(ctx, keys) })
		if errors.Is(err, ErrNotFound) {
			err = nil // the rows say which
		}
		for _, f := range flights {
			if value, found := rows[f.key]; found || err != nil {
				g.setLoaded(f, start, value, err)
			} else {
				g.setLoaded(f, start, value, ErrNotFound)
			}
		}
		return len(flights)
	}

	var taken atomic.Int64
	work := func() {
		for first := true; first || g.now()-start < roundLength; first = false {
			i := int(taken.Add(1)) - 1
			if i >= len(flights) {
				return
			}
			f := flights[i]
			value, err := limited(ctx, g.database, func(ctx context.Context) (V, error) { return g.load(ctx, f.key) })
			g.setLoaded(f, start, value, err)
		}
	}
	var helpers sync.WaitGroup
	if !flights[0].id.refresh { // a refresh worker makes one load at a time
		for range min(len(flights), g.database.batchWidth()) - 1 {
			helpers.Go(work)
		}
	}
	work()
	helpers.Wait()
	return min(int(taken.Load()), len(flights))
}

func (g *Guard[K, V]) setLoaded(f *flight[K, V], asOf instant, value V, err error) {
	f.source = loaded
	switch {
	case err == nil:
		fresh := g.now() + g.jittered(g.options.TTL)
		f.entry = g.newEntry(f, true, asOf, fresh, fresh+g.options.StaleFor)
		f.entry.value = value
	case errors.Is(err, ErrNotFound):
		fresh := g.now() + g.jittered(g.options.AbsentTTL)
		f.entry = g.newEntry(f, false, asOf, fresh, fresh)
	default:
		f.err = err
	}
}

func (g *Guard[K, V]) newEntry(f *flight[K, V], found bool, asOf, fresh, stale instant) *entry[K, V] {
	e := &entry[K, V]{key: f.key, name: f.id.name, found: found, asOf: asOf, fresh: fresh, stale: stale}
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

func slotsOf[K comparable, V any](flights []*flight[K, V]) []*shared.Slot {
	slots := make([]*shared.Slot, len(flights))
	for i, f := range flights {
		slots[i] = &f.slot
	}
	return slots
}
