package guard_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bloomd-io/bloomd/guard"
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
	redis.Want(":0\r\n", "EXISTS", redisKey(1))
	short, long := redis.Must("TTL", redisKey(2)).Int(), redis.Must("TTL", redisKey(3)).Int()
	must(t, unless(short != -1 && short <= 12 && long > 50*60, "the rows last for %d s and %d s", short, long))
}

func TestPanicInTTLOfIsAnError(t *testing.T) {
	bubble(t, 1, options{TTLOf: func(int, string) time.Duration { panic("boom") }}, func(t *testing.T, _ *table, g *subject) {
		wantError(t, g, 0, guard.ErrPanic)
	})
}
