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

func TestStaleValueIsServedDuringOneRefresh(t *testing.T) {
	bubble(t, 1, options{TTL: time.Minute, StaleFor: time.Minute}, func(t *testing.T, db *table, g *subject) {
		wantRow(t, g, 0, row(0))
		db.set(0, "new")
		pass(time.Minute)
		load := db.stallLoad()
		for range 3 {
			must(t, errors.Join(together(20, func(int) error { return serves(g, 0, row(0)) })...))
			pass(time.Second)
		}
		load.release()
		synctest.Wait()
		wantRow(t, g, 0, "new")
		db.wantLoads(t, 2)
		must(t, unless(g.Stats().StaleHits == 60 && g.Stats().Refreshes == 1, "got %+v", g.Stats()))
	})
}

func TestStaleValueIsServedForABoundedTime(t *testing.T) {
	bubble(t, 1, options{TTL: time.Minute, StaleFor: time.Minute, Jitter: guard.Off}, func(t *testing.T, db *table, g *subject) {
		wantRow(t, g, 0, row(0))
		db.onLoad(fails)
		pass(119*time.Second + time.Millisecond)
		for range 50 {
			wantRow(t, g, 0, row(0))
			synctest.Wait()
		}
		db.wantLoads(t, 2) // a refresh that fails is not repeated by every lookup
		pass(time.Second)
		wantError(t, g, 0, errDatabase)
	})
}

func TestRefreshNoticesADeletedRow(t *testing.T) {
	bubble(t, 1, options{TTL: time.Minute}, func(t *testing.T, db *table, g *subject) {
		wantRow(t, g, 0, row(0))
		db.remove(0)
		pass(time.Minute)
		wantRow(t, g, 0, row(0))
		synctest.Wait()
		wantError(t, g, 0, guard.ErrNotFound)
	})
}

func TestHotKeysAreListedAndNeverExpire(t *testing.T) {
	bubble(t, 3, options{TTL: 3 * time.Second, StaleFor: guard.Off, HotRate: 200}, func(t *testing.T, _ *table, g *subject) {
		for range 10 {
			for i := range 5000 {
				wantRow(t, g, min(1, i%5), row(min(1, i%5)))
			}
			pass(time.Second)
		}
		wantRow(t, g, 2, row(2))
		must(t, unless(slices.Equal(g.HotKeys(), []int{1, 0}), "the hot keys are %v", g.HotKeys()))
		must(t, unless(g.Stats().Loaded == 3 && g.Stats().Refreshes >= 6, "a lookup waited for a reload: %+v", g.Stats()))

		pass(2 * time.Second)
		refreshes := g.Stats().Refreshes
		pass(time.Minute)
		must(t, unless(len(g.HotKeys()) == 0 && g.Stats().Refreshes == refreshes, "keys stay hot unused: %+v", g.Stats()))
	})
}

func TestPinnedKeysStayCached(t *testing.T) {
	bubble(t, 1, options{TTL: time.Minute}, func(t *testing.T, db *table, g *subject) {
		must(t, g.Pin(background, 0))
		db.set(0, "refreshed")
		pass(10 * time.Minute)
		wantRow(t, g, 0, "refreshed")
		must(t, unless(db.loads.Load() <= 16, "%d loads in ten TTLs", db.loads.Load()))

		must(t, g.Write(background, 0, db.setting(0, "restored")))
		pass(time.Second)
		wantRow(t, g, 0, "restored")
		must(t, unless(g.Stats().LocalHits == 2, "got %+v", g.Stats()))

		g.Unpin(0)
		loads := db.loads.Load()
		pass(10 * time.Minute)
		db.wantLoads(t, loads)
	})
}

func TestPinnedValueOutlastsAnOutageOfTheDatabase(t *testing.T) {
	hangs := func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
	for _, outage := range []func(context.Context) error{fails, hangs} {
		bubble(t, 1000, options{TTL: time.Minute, LocalSize: 10}, func(t *testing.T, db *table, g *subject) {
			wantRow(t, g, 0, row(0)) // cached before it is pinned
			must(t, g.Pin(background, 0, 1))
			for range 3 {
				wantRows(t, g, span(2, 1000))
			}
			db.onLoad(outage)
			db.set(0, "new")
			for range 100 {
				pass(7 * time.Second)
				began := time.Now()
				wantRows(t, g, span(0, 2))
				must(t, unless(time.Since(began) == 0, "the lookup waited for %v", time.Since(began)))
			}

			g.Unpin(1)
			must(t, unless(serves(g, 1, row(1)) != nil, "an unpinned value does not expire"))
			db.onLoad(nil)
			pass(15 * time.Second)
			wantRow(t, g, 0, "new")

			db.onLoad(fails)
			must(t, g.Update(background, 0, db.setting(0, "newer")))
			wantError(t, g, 0, errDatabase) // the value in memory is known to be wrong
		})
	}
}

func TestPreloadWaitsForTheLimit(t *testing.T) {
	bubble(t, 20, options{Limit: guard.Limit{Rate: 1}}, func(t *testing.T, db *table, g *subject) {
		began := time.Now()
		must(t, g.Preload(background, span(0, 20)...))
		must(t, unless(time.Since(began) >= 19*time.Second, "20 loads took %v", time.Since(began)))
		wantRows(t, g, span(0, 20))
		db.wantLoads(t, 20)
	})
}

func TestJitterSpreadsExpiry(t *testing.T) {
	const keys = 1500
	o := options{TTL: 100 * time.Second, StaleFor: guard.Off, HotRate: guard.Off, Limit: guard.Limit{Rate: guard.Off}}
	bubble(t, keys, o, func(t *testing.T, db *table, g *subject) {
		wantRows(t, g, span(0, keys))
		pass(90 * time.Second)
		wantRows(t, g, span(0, keys))
		db.wantLoads(t, keys)
		for range 10 {
			pass(time.Second)
			before := db.loads.Load()
			wantRows(t, g, span(0, keys))
			expired := db.loads.Load() - before
			must(t, unless(expired > keys/20 && expired < keys/5, "%d keys expired in one second", expired))
		}
		db.wantLoads(t, 2*keys)
	})
}

// flood looks up a new key each millisecond for ten seconds.
func flood(t *testing.T, g *subject, maxWait time.Duration) {
	t.Helper()
	must(t, errors.Join(together(10_000, func(key int) error {
		time.Sleep(time.Duration(key) * time.Millisecond)
		began := time.Now()
		if _, err := g.Get(background, key); !errors.Is(err, guard.ErrOverloaded) {
			return err
		}
		return unless(time.Since(began) <= maxWait, "a refusal took %v", time.Since(began))
	})...))
}

func TestRateOfLoadsIsLimited(t *testing.T) {
	bubble(t, 10_000, options{Limit: guard.Limit{Rate: 100}}, func(t *testing.T, db *table, g *subject) {
		flood(t, g, 250*time.Millisecond)
		loads := db.loads.Load()
		must(t, unless(loads >= 1000 && loads <= 1000+10+25 && g.Stats().Shed == uint64(10_000-loads), "got %+v", g.Stats()))
	})
}

func TestConcurrencyOfLoadsIsLimitedByDefault(t *testing.T) {
	bubble(t, 10_000, options{}, func(t *testing.T, db *table, g *subject) {
		db.onLoad(takes(time.Second))
		flood(t, g, 250*time.Millisecond)
		must(t, unless(db.peak.Load() == 64, "%d loads ran at once", db.peak.Load()))
	})
}

func TestCallersAreBlocked(t *testing.T) {
	bubble(t, 1, options{Callers: guard.Callers{MaxAbsent: 3}}, func(t *testing.T, _ *table, g *subject) {
		ask := func(ctx context.Context, key, times int, want error) {
			t.Helper()
			for range times {
				_, err := g.Get(ctx, key)
				wantIs(t, err, want)
			}
		}
		eve, bob := guard.WithCaller(background, "eve"), guard.WithCaller(background, "bob")
		ask(eve, 7, 3, guard.ErrNotFound)
		pass(time.Minute) // a new window
		ask(eve, 7, 3, guard.ErrNotFound)
		ask(eve, 0, 10, nil)
		ask(eve, 7, 1, guard.ErrNotFound)
		ask(eve, 0, 1, guard.ErrBlocked)
		_, err := g.GetMany(eve, []int{0})
		wantIs(t, err, guard.ErrBlocked)
		ask(bob, 0, 1, nil)
		ask(background, 7, 10, guard.ErrNotFound)
		pass(5 * time.Minute)
		ask(eve, 0, 1, nil)

		must(t, g.Block("bob", time.Hour))
		ask(bob, 0, 1, guard.ErrBlocked)
		g.Unblock("bob")
		ask(bob, 0, 1, nil)
	})
}
