package guard

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bloomd-io/bloomd/guard/internal/shared"
)

// Without LoadMany, a batch loads up to batchConcurrency keys at once. After roundLength it starts
// no more loads and stores what it has, so that the locks in Redis do not expire first.
const (
	batchConcurrency = 16
	roundLength      = time.Second
)

// A row is what the database said of a key.
type row[V any] struct {
	value V
	found bool
	ttl   time.Duration // 0: the default
	size  int
}

// query runs one round of loads. It gives results to some calls, and leaves the rest.
func (g *Guard[K, V]) query(ctx context.Context, calls []*call[K, V]) (answered, left []*call[K, V]) {
	var together []*call[K, V]
	for _, c := range calls {
		c.markSlow()
		c.settles = max(c.settles, g.changes.settles(c.id.name))
		// A key that failed before is left out, since it would fail the whole batch.
		if g.options.LoadMany != nil && len(calls) > 1 && !c.alone && !g.database.failures.holds(c.id.name) {
			together = append(together, c)
		}
	}
	if len(together) > 1 {
		g.queryTogether(ctx, together)
	} else {
		g.queryEach(ctx, calls)
	}
	for _, c := range calls {
		if c.entry != nil || c.err != nil {
			answered = append(answered, c)
		} else {
			left = append(left, c)
		}
	}
	return answered, left
}

// queryTogether makes one load. If some row may have made it fail, it leaves
// the calls to be loaded one by one.
func (g *Guard[K, V]) queryTogether(ctx context.Context, calls []*call[K, V]) {
	keys, start := make([]K, len(calls)), g.now()
	var id loadID
	for i, c := range calls {
		keys[i] = c.key
		id += g.database.failures.id(c.id.name)
	}
	rows, err := limited(ctx, g.database, id, calls[0].id.purpose, func(ctx context.Context) ([]row[V], error) { return g.loadRows(ctx, keys) })
	split := err != nil && ctx.Err() == nil && !errors.Is(err, ErrOverloaded) && !errors.Is(err, context.DeadlineExceeded)
	if split {
		g.batchLog.Do(func() { g.options.Logger.Warn("LoadMany failed, so its keys are loaded one by one", "error", err) })
	}
	for i, c := range calls {
		switch {
		case split:
			c.alone = true
		case err != nil:
			c.source, c.err = loaded, err
		default:
			g.setLoaded(c, start, rows[i])
		}
	}
}

// queryEach makes a load for each call whose turn comes within roundLength.
func (g *Guard[K, V]) queryEach(ctx context.Context, calls []*call[K, V]) {
	start := g.now()
	var taken atomic.Int64
	work := func() {
		for first := true; first || g.now()-start < roundLength; first = false {
			i := int(taken.Add(1)) - 1
			if i >= len(calls) {
				return
			}
			c := calls[i]
			r, err := limited(ctx, g.database, g.database.failures.id(c.id.name), c.id.purpose, func(ctx context.Context) (row[V], error) {
				return g.loadRow(ctx, c.key)
			})
			if err != nil {
				c.source, c.err = loaded, err
			} else {
				g.setLoaded(c, start, r)
			}
		}
	}
	var helpers sync.WaitGroup
	for range min(len(calls), g.database.batchWidth(calls[0].id.purpose)) - 1 {
		helpers.Go(work)
	}
	work()
	helpers.Wait()
}

// loadRow and loadRows run the user's functions, so their callers must expect a panic.
func (g *Guard[K, V]) loadRow(ctx context.Context, key K) (row[V], error) {
	ctx, ttl := withTTL(ctx)
	value, err := g.loader(ctx, key)
	if err != nil && !errors.Is(err, ErrNotFound) {
		return row[V]{}, err
	}
	return g.newRow(key, value, err == nil, ttl()), nil
}

func (g *Guard[K, V]) loadRows(ctx context.Context, keys []K) ([]row[V], error) {
	ctx, ttl := withTTL(ctx)
	values, err := g.options.LoadMany(ctx, append([]K(nil), keys...)) // a copy, which LoadMany may change
	if err != nil && !errors.Is(err, ErrNotFound) {
		return nil, err
	}
	// The database may spell a key differently, as "blue-mug" for "Blue-Mug".
	byName := sync.OnceValue(func() map[string]V {
		named := make(map[string]V, len(values))
		for key, value := range values {
			named[g.name(key)] = value
		}
		return named
	})
	rows := make([]row[V], len(keys))
	for i, key := range keys {
		value, found := values[key]
		if !found {
			value, found = byName()[g.name(key)]
		}
		rows[i] = g.newRow(key, value, found, ttl())
	}
	return rows, nil
}

func (g *Guard[K, V]) newRow(key K, value V, found bool, ttl time.Duration) row[V] {
	if !found {
		return row[V]{ttl: ttl}
	}
	if ttl == 0 && g.options.TTLOf != nil {
		ttl = g.options.TTLOf(key, value)
	}
	return row[V]{value, true, ttl, g.options.SizeOf(value)}
}

// setLoaded gives a call the row of a load that began at start.
func (g *Guard[K, V]) setLoaded(c *call[K, V], start instant, r row[V]) {
	now := g.now()
	life := g.lifetime(r.found, r.ttl)
	e := g.newEntry(c, r.found, start, now, life)
	e.value = r.value
	e.measure(r.size)
	if c.uncached = r.ttl < 0; r.found && !c.uncached && !c.slot.Locked {
		e.version = versionOf(c.slot.Payload)
	}
	// The load may have read a replica that lacked the last change. So once the
	// replicas have that change, the value is served only in place of an error.
	if settles := max(c.settles, g.changes.settles(c.id.name)); start < settles {
		e.due, e.fresh, e.recheck = min(e.due, settles), min(e.fresh, settles), min(e.recheck, settles)
		life.Stale = min(life.Stale, settles-now)
	}
	c.source, c.entry, c.sharedUntil = loaded, e, now+life.Stale
}

// newEntry returns an entry whose times count from the instant from.
func (g *Guard[K, V]) newEntry(c *call[K, V], found bool, asOf, from instant, life shared.Lifetime) *entry[K, V] {
	e := &entry[K, V]{key: c.key, name: c.id.name, found: found, asOf: asOf, due: from + life.Due, fresh: from + life.Fresh, stale: from + life.Stale}
	switch {
	case g.shared == nil:
		e.recheck = e.stale
	case found || g.options.LocalAbsences:
		e.recheck = min(e.stale, g.now()+g.jittered(g.options.LocalTTL))
	}
	return e
}
