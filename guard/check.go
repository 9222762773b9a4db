package guard

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/bloomd-io/bloomd/guard/internal/filter"
)

// check loads some of the keys that the filter denied, as many as the budget allows, since
// a row may have been inserted without the guard's knowledge. A key stays denied if it
// is not checked, or if its load fails.
func (g *Guard[K, V]) check(ctx context.Context, denied []*lookup[K, V], now instant) {
	if g.budget == nil || len(denied) == 0 {
		return
	}
	var checked []*lookup[K, V]
	var batch []*call[K, V]
	first := rand.IntN(len(denied)) // so that the keys at the end of a large batch have the same chance
	for i := range denied {
		l := denied[(first+i)%len(denied)]
		priority := g.budget.priorityOf(l.name)
		if g.budget.affords(priority, now) || g.checking.Load() > 0 {
			g.joinCheck(l, priority, now)
		}
		if l.call == nil {
			g.budget.refuse(priority, now)
			continue
		}
		if checked = append(checked, l); l.leader {
			batch = append(batch, l.call)
		}
	}
	g.start(ctx, batch)
	for _, l := range checked {
		if r := g.await(ctx, l); r.found() || r.err != nil && ctx.Err() != nil || errors.Is(r.err, ErrClosed) {
			l.result = r
		}
	}
}

// joinCheck gives a lookup the check of its key that is in progress, or a new one, or none.
func (g *Guard[K, V]) joinCheck(l *lookup[K, V], p priority, now instant) {
	g.mu.Lock()
	defer g.mu.Unlock()
	id := callID{l.name, forCheck}
	if l.call = g.calls[id]; l.call != nil {
		return
	}
	// Count the check before taking its token. A lookup that finds the bucket
	// empty then sees that checks are in progress, and can join this one.
	g.checking.Add(1)
	if l.leader = g.budget.take(p, now); l.leader {
		l.call = g.newCall(l.key, id)
	} else {
		g.checking.Add(-1)
	}
}

// runChecks finishes the calls of checks. It leaves Redis out, and caches
// nothing: a cached absence would hide the row from the next check.
func (g *Guard[K, V]) runChecks(ctx context.Context, calls []*call[K, V]) {
	g.counters.addMany(checks, len(calls))
	defer g.checking.Add(-int64(len(calls)))
	for len(calls) > 0 {
		var answered []*call[K, V]
		answered, calls = g.query(ctx, calls)
		var found []*call[K, V]
		for _, c := range answered {
			if c.found() {
				found = append(found, c)
			}
		}
		if len(found) > 0 {
			g.repair(ctx, found)
		}
		for _, c := range answered {
			g.finish(c, false)
		}
	}
}

// repair deals with rows that exist although the filter denied them.
//
// That need not be the filter's fault:
//
//  1. The filter denies the key, rightly.
//  2. A Write adds the key and commits.
//  3. The check finds the row.
//
// So it asks the filter again, and blames it only for keys that it still denies.
func (g *Guard[K, V]) repair(ctx context.Context, found []*call[K, V]) {
	names := make([]string, len(found))
	for i, c := range found {
		names[i] = c.id.name
	}
	held, err := g.filter.MayContain(ctx, names)
	var missed []string
	for i, c := range found {
		if err != nil || !held[i] {
			missed = append(missed, c.id.name)
			g.known.addMissed(c.key)
		}
	}
	if len(missed) > 0 && !errors.Is(err, filter.ErrUntrusted) {
		g.options.Logger.Warn("the filter denied a row that exists, and is not used until it is rebuilt",
			"key", fmt.Sprintf("%.100s", missed[0]), "rows", len(missed))
		_ = g.filter.Distrust(ctx) // retried by maintainFilter
		g.noteFilterUnusable()
	}
	g.counters.addMany(filterMisses, len(missed))
	g.rowsFound.Add(1)
	_ = g.invalidate(ctx, missed, change{inserts: true}) // counted, and retried from the backlog
}

// reconsider returns the denied lookups if any check has found a row since they asked the filter.
// The filter's answers are then in doubt, so they go on to Redis and the loader. Otherwise it returns nil.
func (g *Guard[K, V]) reconsider(denied []*lookup[K, V], asked snapshot) (passed []*lookup[K, V]) {
	denied = slices.DeleteFunc(denied, func(l *lookup[K, V]) bool { return l.source != filtered })
	if g.rowsFound.Load() != asked.rowsFound {
		g.counters.addMany(unfiltered, len(denied))
		for _, l := range denied {
			l.result = result[K, V]{}
		}
		return denied
	}
	if g.shared != nil && g.options.LocalAbsences {
		for _, l := range denied {
			g.keepDenial(l, asked)
		}
	}
	return nil
}

// keepDenial caches the filter's answer, unless any key was invalidated since
// the filter was asked: that may have been this one's insert.
func (g *Guard[K, V]) keepDenial(l *lookup[K, V], asked snapshot) {
	until := asked.at + min(g.options.LocalTTL, g.jittered(g.options.AbsentTTL))
	e := &entry[K, V]{key: l.key, name: l.name, asOf: asked.at, due: until, fresh: until, stale: until, recheck: until}
	e.measure(0)
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.local.drops.Load() == asked.drops {
		g.local.put(e)
	}
}
