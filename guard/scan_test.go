package guard_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bloomd-io/bloomd/guard"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// scanBelow is a scan that yields only the keys below a bound, as one with a wrong WHERE would.
func scanBelow(db *table, bound *atomic.Int64) func(context.Context, func(int) error) error {
	return func(ctx context.Context, add func(int) error) error {
		return db.scan(ctx, func(key int) error {
			if int64(key) >= bound.Load() {
				return nil
			}
			return add(key)
		})
	}
}

func (db *table) removeAll(keys []int) {
	for _, key := range keys {
		db.remove(key)
	}
}

func TestScanThatLeavesOutKnownKeysReplacesNothing(t *testing.T) {
	const rows = 200_000 // so many that the last key is unlikely to be in the sample
	for name, c := range map[string]struct {
		bound int64
		learn func(*testing.T, *table, *subject)
	}{
		"of the last scan": {rows * 9 / 10, func(*testing.T, *table, *subject) {}},
		"that are cached":  {rows - 1, func(t *testing.T, _ *table, g *subject) { wantRow(t, g, rows-1, row(rows-1)) }},
		"that a check found": {rows, func(t *testing.T, db *table, g *subject) {
			db.set(rows, row(rows))
			wantRow(t, g, rows, row(rows))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				db, bound := newTable(rows), new(atomic.Int64)
				bound.Store(rows)
				g := start(t, db, options{Scan: scanBelow(db, bound), Filter: guard.Filter{ErrorRate: 1e-9, Capacity: rows}})
				must(t, g.Rebuild(background))
				built := g.Stats().Rebuilds // 2 if the guard's own first build came before that one
				bound.Store(c.bound)
				c.learn(t, db, g)
				err := g.Rebuild(background)
				wantIs(t, err, guard.ErrIncompleteScan)
				wantText(t, err, "whose row exists")
				must(t, unless(g.Stats().Rebuilds == built, "got %+v", g.Stats()))
			})
		})
	}
}

func TestShortScanOfANewProcessReplacesNothing(t *testing.T) {
	t.Parallel()
	db, addr, bound := newTable(1000), startFilterServer(t), new(atomic.Int64)
	build(t, db, onFilter(t, db, addr))
	o := onFilter(t, db, addr)
	o.Scan = scanBelow(db, bound)
	g := start(t, db, o)
	for _, keys := range []int64{0, 499} {
		bound.Store(keys)
		err := g.Rebuild(background)
		wantIs(t, err, guard.ErrIncompleteScan)
		wantText(t, err, "after 1000")
	}
	must(t, filters(g))
	wantRows(t, reader(t, db, addr), span(0, 1000))

	// If the table has really shrunk, the old count runs out.
	db.removeAll(span(499, 1000))
	admin := harness.Connect(t, addr)
	left := admin.Must("TTL", "guard:{test}:scanned").Int()
	must(t, unless(left > 0 && left <= 600, "the count lasts for %d s", left))
	admin.Must("DEL", "guard:{test}:scanned")
	must(t, g.Rebuild(background))
	must(t, denies(g, 999))
}

func TestRebuildAcceptsAShrunkenTableOnTheLoadersWord(t *testing.T) {
	eachFilter(t, 1000, func(t *testing.T, db *table, builder, other *subject) {
		must(t, builder.Rebuild(background))
		db.removeAll(span(10, 1000))
		db.onLoad(fails)
		wantIs(t, builder.Rebuild(background), errDatabase)
		db.onLoad(nil)
		must(t, builder.Rebuild(background))
		must(t, denies(other, 10))
	})
}

func TestScheduledRebuildOutwaitsAReloadOfTheTable(t *testing.T) {
	o := options{Filter: guard.Filter{RebuildEvery: time.Hour, CheckRate: guard.Off}}
	filtered(t, 100, o, func(t *testing.T, db *table, g *subject) {
		db.removeAll(span(0, 100))
		pass(time.Hour + 9*time.Minute)
		must(t, unless(g.Stats().Rebuilds == 1 && db.scans.Load() < 10, "%d scans: %+v", db.scans.Load(), g.Stats()))
		db.set(7, row(7))
		wantRow(t, g, 7, row(7))
		pass(2 * time.Minute) // it stays small
		must(t, denies(g, 8))
	})
}

func TestRebuildWaitsForAReplicaThatStillHasADeletedRow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		primary, replica := newTable(5), newTable(5)
		g := start(t, replica, options{Scan: primary.scan})
		must(t, g.Rebuild(background))
		primary.remove(1)
		time.AfterFunc(100*time.Millisecond, func() { replica.remove(1) })
		must(t, g.Rebuild(background))
	})
}

func TestScanThatMakesNoProgressLosesItsLease(t *testing.T) {
	t.Parallel()
	db, addr := newTable(10), startFilterServer(t)
	hung, late := newStall(), make(chan error, 1)
	o := onFilter(t, db, addr)
	o.Filter.ScanTimeout = 100 * time.Millisecond
	o.Scan = func(_ context.Context, add func(int) error) error {
		if hung.taken.Load() {
			return errDatabase
		}
		_ = hung.pass(t.Context()) // it ignores its own context
		late <- add(0)
		return nil
	}
	stuck := start(t, db, o)
	<-hung.reached
	healthy := start(t, db, onFilter(t, db, addr))
	harness.Eventually(t, func() error { return filters(healthy) })
	hung.release()
	wantText(t, <-late, "the scan has ended")
	wantRows(t, stuck, span(0, 10))
}

func TestSlowScansStillEnd(t *testing.T) {
	for name, pauses := range map[string][]time.Duration{
		"steady":        {25 * time.Second, 25 * time.Second, 25 * time.Second, 25 * time.Second},
		"slow to start": {100 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			g := start(t, newTable(4), options{Scan: func(ctx context.Context, add func(int) error) error {
				for key, pause := range pauses {
					time.Sleep(pause)
					if err := add(key); err != nil {
						return err
					}
				}
				return nil
			}})
			pass(5 * time.Minute)
			s := g.Stats()
			must(t, unless(s.FilterReady && (s.RebuildErrors == 0) == (name == "steady"), "%s: got %+v", name, s))
		})
	}
}
