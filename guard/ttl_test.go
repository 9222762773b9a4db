package guard_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bloomd-io/bloomd/guard"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

var ttls = []time.Duration{0, -time.Second, 10 * time.Second, time.Hour}

// eachWayToSetTTL runs a test on guards whose row i has ttls[i].
func eachWayToSetTTL(t *testing.T, test func(*testing.T, *table, *subject)) {
	t.Run("TTLOf", func(t *testing.T) {
		bubble(t, len(ttls), options{Jitter: guard.Off, TTLOf: func(key int, _ string) time.Duration { return ttls[key] }}, test)
	})
	t.Run("SetTTL", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			db := newTable(len(ttls))
			test(t, db, open(t, func(ctx context.Context, key int) (string, error) {
				guard.SetTTL(ctx, ttls[key])
				return db.load(ctx, key)
			}, options{Jitter: guard.Off}))
		})
	})
}

func TestRowHasItsOwnTTL(t *testing.T) {
	eachWayToSetTTL(t, func(t *testing.T, db *table, g *subject) {
		for key, times := range [][2]time.Duration{0: {5 * time.Minute, time.Minute}, 2: {10 * time.Second, 2 * time.Second}, 3: {time.Hour, time.Minute}} {
			db.onLoad(nil)
			wantRow(t, g, key, row(key))
			db.onLoad(fails)
			if fresh, stale := times[0], times[1]; fresh > 0 {
				loads := db.loads.Load()
				pass(fresh - time.Millisecond)
				wantRow(t, g, key, row(key))
				pass(stale)
				db.wantLoads(t, loads)
				wantRow(t, g, key, row(key))
				pass(time.Millisecond)
			}
			wantError(t, g, key, errDatabase)
		}
	})
}

func TestPinnedRowIsRefreshedByItsOwnTTL(t *testing.T) {
	eachWayToSetTTL(t, func(t *testing.T, db *table, g *subject) {
		must(t, g.Pin(background, 2, 3))
		pass(100 * time.Second)
		must(t, unless(db.loads.Load() >= 12 && db.loads.Load() <= 15, "%d loads in ten TTLs", db.loads.Load()))
	})
}

func TestLoadManySetsTheTTLOfItsRowsAndAbsences(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newTable(1)
		g := start(t, db, options{LoadMany: func(ctx context.Context, keys []int) (map[int]string, error) {
			guard.SetTTL(ctx, time.Second)
			return db.loadMany(ctx, keys)
		}})
		_, err := g.GetMany(background, []int{0, 1})
		must(t, err)
		db.set(0, "new")
		db.set(1, "new")
		pass(2 * time.Second)
		wantRow(t, g, 0, "new")
		wantRow(t, g, 1, "new")
	})
}

func TestRowsOwnTTLHoldsInRedis(t *testing.T) {
	t.Parallel()
	g, _, redis := pair(t, newTable(len(ttls)), func(o *options) {
		o.TTLOf = func(key int, _ string) time.Duration { return ttls[key] }
	})
	wantRows(t, g, span(0, len(ttls)))
	uncached := redis.Must("HVALS", redisKey(1))
	must(t, unless(!strings.Contains(string(uncached), row(1)), "Redis holds %q", uncached))
	short, long := redis.Must("TTL", redisKey(2)).Int(), redis.Must("TTL", redisKey(3)).Int()
	must(t, unless(short != -1 && short <= 12 && long > 50*60, "the rows last for %d s and %d s", short, long))
}

func TestPanicInTTLOfIsAnError(t *testing.T) {
	bubble(t, 1, options{TTLOf: func(int, string) time.Duration { panic("boom") }}, func(t *testing.T, _ *table, g *subject) {
		wantError(t, g, 0, guard.ErrPanic)
	})
}

func TestRowThatIsNotCachedIsLoadedWithoutALock(t *testing.T) {
	t.Parallel()
	db := newTable(1)
	a, b, _ := pair(t, db, func(o *options) {
		o.NoWait, o.TTLOf = true, func(int, string) time.Duration { return -1 }
	})
	// On a slow machine Redis may forget between the steps that the row is not cached.
	harness.Eventually(t, func() error {
		wantRow(t, a, 0, row(0))
		load := db.stallLoad()
		slow := async(func() error { return serves(a, 0, row(0)) })
		<-load.reached
		err := serves(b, 0, row(0))
		load.release()
		must(t, <-slow)
		return err
	})
	for i := range 10 {
		db.set(0, row(i))
		wantRow(t, a, 0, row(i))
		wantRow(t, b, 0, row(i))
	}
}

func TestRefreshThatFindsARowNotToCacheDropsItsOldValue(t *testing.T) {
	t.Parallel()
	db := newTable(1)
	g, _, _ := pair(t, db, func(o *options) {
		o.TTL, o.StaleFor = time.Millisecond, time.Hour
		o.TTLOf = func(_ int, value string) time.Duration { return map[string]time.Duration{"new": -1}[value] }
	})
	wantRow(t, g, 0, row(0))
	db.set(0, "new")
	harness.Eventually(t, func() error {
		return errors.Join(serves(g, 0, "new"), serves(g, 0, "new"), serves(g, 0, "new"))
	})
}
