package guard_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bloomd-io/bloomd/guard"
)

var errBadRow = errors.New("a column is NULL")

// withBadRows returns a guard that cannot load the keys below zero, alone or among others.
func withBadRows(t *testing.T, db *table, bad func(context.Context) error) *subject {
	return open(t, func(ctx context.Context, key int) (string, error) {
		if value, err := db.load(ctx, key); key >= 0 {
			return value, err
		}
		return "", bad(ctx)
	}, options{LoadMany: func(ctx context.Context, keys []int) (map[int]string, error) {
		if rows, err := db.loadMany(ctx, keys); slices.Min(keys) >= 0 {
			return rows, err
		}
		return nil, bad(ctx)
	}})
}

func badRow(context.Context) error { return errBadRow }

func TestRowsThatCannotBeLoadedDoNotFailOthers(t *testing.T) {
	for _, bad := range []int{1, 10} {
		synctest.Test(t, func(t *testing.T) {
			db := newTable(200)
			g := withBadRows(t, db, badRow)
			for key := range 200 {
				for retry := range 50 {
					wantError(t, g, -1-retry%bad, errBadRow)
				}
				wantRow(t, g, key, row(key))
				pass(300 * time.Millisecond)
			}
			retries := db.loads.Load() - 200
			must(t, unless(retries <= int64(bad)*15, "%d bad rows were loaded %d times in a minute", bad, retries))
		})
	}
}

func TestRowThatCannotBeLoadedDoesNotFailItsBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newTable(1000)
		g := withBadRows(t, db, badRow)
		for first := 0; first < 1000; first += 10 {
			rows, err := g.GetMany(background, append(span(first, first+10), -1))
			wantIs(t, err, errBadRow)
			must(t, unless(len(rows) == 10, "got %v", rows))
		}
		must(t, unless(db.loads.Load() < 100+11+10, "%d loads: the bad row is not kept out of later batches", db.loads.Load()))
	})
}

func TestBatchThatTimesOutDoesNotOpenTheBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := withBadRows(t, newTable(1), func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
		for range 50 {
			_, err := g.GetMany(background, []int{0, -1})
			wantIs(t, err, context.DeadlineExceeded)
		}
		wantRow(t, g, 0, row(0))
	})
}

func TestKeysBackOffEndsWithTimeOrAWrite(t *testing.T) {
	bubble(t, 2, options{}, func(t *testing.T, db *table, g *subject) {
		db.onLoad(fails)
		for range 600 {
			wantError(t, g, 0, errDatabase)
			wantError(t, g, 1, errDatabase)
			pass(time.Second)
		}
		db.onLoad(nil)
		must(t, g.Update(background, 0, db.setting(0, "mended")))
		wantRow(t, g, 0, "mended")
		pass(8 * time.Second)
		wantRow(t, g, 1, row(1))
	})
}

func TestDatabaseBreakerOpensOnManyKeysAndCloses(t *testing.T) {
	for keys, breaker := range map[int]guard.Breaker{20: {}, 3: {Failures: 3}, 7: {Failures: 3, Keys: 7}} {
		for _, probe := range []int{0, 50} { // a key that has failed, and a new one
			bubble(t, 100, options{Breaker: breaker}, func(t *testing.T, db *table, g *subject) {
				for key := 100; key < 130; key++ {
					wantError(t, g, key, guard.ErrNotFound) // which is no failure
				}
				db.onLoad(fails)
				for key := range keys {
					wantError(t, g, key, errDatabase)
				}
				wantError(t, g, 50, guard.ErrOverloaded)
				db.wantLoads(t, int64(30+keys))
				must(t, unless(g.Stats().DatabaseTripped, "got %+v", g.Stats()))

				db.onLoad(nil)
				pass(time.Second + time.Millisecond)
				wantRow(t, g, probe, row(probe))
				must(t, unless(!g.Stats().DatabaseTripped, "got %+v", g.Stats()))
			})
		}
	}
}

func TestBreakerThatIsOffBacksNothingOff(t *testing.T) {
	bubble(t, 30, options{Breaker: guard.Breaker{Failures: guard.Off}}, func(t *testing.T, db *table, g *subject) {
		db.onLoad(fails)
		for i := range 300 {
			wantError(t, g, i%30, errDatabase)
		}
		db.wantLoads(t, 300)
	})
}
