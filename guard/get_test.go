package guard_test

import (
	"context"
	"errors"
	"maps"
	"math"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/guard"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// A test in a bubble runs on a fake clock, and fails if a goroutine outlives Close.
func bubble(t *testing.T, rows int, o options, test func(*testing.T, *table, *subject)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		db := newTable(rows)
		test(t, db, start(t, db, o))
	})
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func takes(d time.Duration) func(context.Context) error {
	return func(context.Context) error {
		time.Sleep(d)
		return nil
	}
}

func fails(context.Context) error { return errDatabase }

func TestZeroOptionsCacheRowsAndAbsences(t *testing.T) {
	bubble(t, 1, options{}, func(t *testing.T, db *table, g *subject) {
		db.set(1, "")
		for range 3 {
			wantRow(t, g, 0, row(0))
			wantRow(t, g, 1, "")
			wantError(t, g, 2, guard.ErrNotFound)
		}
		db.wantLoads(t, 3)
		db.set(2, "new")
		pass(30 * time.Second)
		wantRow(t, g, 2, "new")
		wantRow(t, g, 0, row(0))
		db.wantLoads(t, 4)
	})
}

func TestAbsentKeysEvictNoValue(t *testing.T) {
	bubble(t, 50, options{LocalSize: 100}, func(t *testing.T, db *table, g *subject) {
		wantRows(t, g, span(0, 50))
		for i := range 10_000 {
			wantError(t, g, 100+i/10, guard.ErrNotFound)
		}
		loads := db.loads.Load()
		wantRows(t, g, span(0, 50))
		db.wantLoads(t, loads)
	})
}

func TestInvalidKeysCauseNoIO(t *testing.T) {
	bubble(t, 0, options{Valid: func(key int) bool { return key > 0 }}, func(t *testing.T, db *table, g *subject) {
		wantError(t, g, -3872, guard.ErrInvalidKey)
		wantError(t, g, -3872, guard.ErrNotFound)
		wantIs(t, g.Write(background, -1, fails), guard.ErrInvalidKey)
		wantIs(t, g.Pin(background, -1), guard.ErrInvalidKey)
		must(t, g.Preload(background, -1))
		rows, err := g.GetMany(background, []int{-1})
		must(t, errors.Join(err, unless(len(rows) == 0, "got %v", rows)))
		db.wantLoads(t, 0)
	})
}

func TestBadOptionsAreRefused(t *testing.T) {
	db, addr := newTable(0), harness.Loopback(harness.Port(t))
	client := connect(t, addr)
	ring := closing(t, redis.NewRing(&redis.RingOptions{}))
	replicas := closing(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{addr}, RouteRandomly: true}))
	for want, o := range map[string]options{
		"needs a shared Filter.Client": {Name: "n", Cache: client, Scan: db.scan},
		"cannot live on a Ring":        {Name: "n", Filter: guard.Filter{Client: ring}},
		"cannot read from replicas":    {Name: "n", Filter: guard.Filter{Client: replicas}},
		"cannot use a MultiDBClient":   {Name: "n", Filter: guard.Filter{Client: new(redis.MultiDBClient)}},
		"use a MultiDBClient":          {Name: "n", Cache: struct{ *redis.MultiDBClient }{}},
		"needs a Name":                 {Cache: client},
		`not "a:{b}"`:                  {Name: "a:{b}", Cache: client},
		"TTL is -1ns":                  {TTL: guard.Off},
		"Jitter is 2":                  {Jitter: 2},
		"Filter.ErrorRate is 0.5":      {Filter: guard.Filter{ErrorRate: 0.5}},
		"Limit.Rate is NaN":            {Limit: guard.Limit{Rate: math.NaN()}},
	} {
		if _, err := guard.New(db.load, o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestConcurrentLookupsShareOneLoad(t *testing.T) {
	bubble(t, 1, options{}, func(t *testing.T, db *table, g *subject) {
		db.onLoad(takes(time.Second))
		must(t, errors.Join(together(1000, func(int) error { return serves(g, 0, row(0)) })...))
		db.wantLoads(t, 1)
	})
}

func TestFirstCallersCancellationDoesNotFailTheWaiters(t *testing.T) {
	bubble(t, 1, options{}, func(t *testing.T, db *table, g *subject) {
		load := db.stallLoad()
		ctx, cancel := context.WithCancel(background)
		first := async(func() error { _, err := g.Get(ctx, 0); return err })
		<-load.reached
		waiter := async(func() error { return serves(g, 0, row(0)) })
		synctest.Wait()
		cancel()
		wantIs(t, <-first, context.Canceled)
		synctest.Wait()
		load.release()
		must(t, <-waiter)
		db.wantLoads(t, 1)
	})
}

func TestLoaderSeesTheCallersValues(t *testing.T) {
	type traceKey struct{}
	bubble(t, 1, options{}, func(t *testing.T, db *table, g *subject) {
		db.onLoad(func(ctx context.Context) error { return unless(ctx.Value(traceKey{}) == "trace", "no trace") })
		_, err := g.Get(context.WithValue(background, traceKey{}, "trace"), 0)
		must(t, err)
	})
}

func TestLoadersPanicIsAnErrorAndFreesTheKey(t *testing.T) {
	bubble(t, 1, options{Limit: guard.Limit{Concurrency: 1}}, func(t *testing.T, db *table, g *subject) {
		for _, die := range []func(){func() { panic("boom") }, runtime.Goexit} {
			db.onLoad(func(context.Context) error {
				time.Sleep(time.Second)
				die()
				return nil
			})
			for _, err := range together(10, func(int) error { return serves(g, 0, row(0)) }) {
				wantIs(t, err, guard.ErrPanic)
			}
		}
		db.onLoad(nil)
		wantRow(t, g, 0, row(0))
	})
}

func TestLoaderThatIgnoresItsTimeoutDoesNotHoldTheKey(t *testing.T) {
	bubble(t, 1, options{}, func(t *testing.T, db *table, g *subject) {
		db.onLoad(takes(time.Minute))
		wantError(t, g, 0, context.DeadlineExceeded)
		db.onLoad(nil)
		db.set(0, "new")
		wantRow(t, g, 0, "new")
		pass(time.Minute)
		wantRow(t, g, 0, "new")
	})
}

func TestSlowLoadDoesNotUndoAWrite(t *testing.T) {
	for name, key := range map[string]int{"an old value": 0, "an absence": 1} {
		t.Run(name, func(t *testing.T) {
			bubble(t, 1, options{}, func(t *testing.T, db *table, g *subject) { raceSlowLoad(t, db, key, g, g) })
		})
	}
}

// raceSlowLoad has reader read a row before writer changes it, and finish afterwards.
func raceSlowLoad(t *testing.T, db *table, key int, reader, writer *subject) {
	t.Helper()
	load := db.stallLoad()
	slow := async(func() error { _, err := reader.Get(background, key); return err })
	<-load.reached
	must(t, writer.Write(background, key, db.setting(key, "new")))
	wantRow(t, writer, key, "new")
	late := async(func() error { return serves(reader, key, "new") })
	load.release()
	<-slow
	must(t, <-late)
	wantRow(t, reader, key, "new")
	wantRow(t, writer, key, "new")
	db.wantLoads(t, 2)
}

func TestWriteInvalidatesWhateverItsCommitDoes(t *testing.T) {
	bubble(t, 1, options{}, func(t *testing.T, db *table, g *subject) {
		wantRow(t, g, 0, row(0))
		wantIs(t, g.Write(background, 0, func(context.Context) error {
			db.set(0, "despite the error")
			return errDatabase
		}), errDatabase)
		wantRow(t, g, 0, "despite the error")

		func() {
			defer func() { must(t, unless(recover() == "boom", "the panic was swallowed")) }()
			_ = g.Write(background, 0, func(context.Context) error {
				db.set(0, "despite the panic")
				panic("boom")
			})
		}()
		wantRow(t, g, 0, "despite the panic")
	})
}

func TestNoWaitReturnsAtOnceWhileAnotherCallerLoads(t *testing.T) {
	bubble(t, 1, options{NoWait: true}, func(t *testing.T, db *table, g *subject) {
		load := db.stallLoad()
		first := async(func() error { return serves(g, 0, row(0)) })
		<-load.reached
		wantError(t, g, 0, guard.ErrBusy)
		load.release()
		must(t, <-first)
	})
}

func TestGetManyReturnsWhatExists(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newTable(3)
		g := start(t, db, options{LoadMany: db.loadMany})
		wantRow(t, g, 0, row(0))
		rows, err := g.GetMany(background, []int{0, 1, 1, 2, 7})
		must(t, err)
		must(t, unless(maps.Equal(rows, db.rows), "got %v", rows))
		wantError(t, g, 7, guard.ErrNotFound)
		db.wantLoads(t, 2)

		db.onLoad(fails)
		rows, err = g.GetMany(background, []int{0, 8, 9})
		wantIs(t, err, errDatabase)
		must(t, unless(len(rows) == 1 && rows[0] == row(0), "got %v", rows))
	})
}

func TestLargeGetManyDoesNotShedItsOwnLoads(t *testing.T) {
	for _, limit := range []guard.Limit{{}, {Rate: 10}, {Concurrency: 2}} {
		bubble(t, 500, options{Limit: limit}, func(t *testing.T, db *table, g *subject) {
			db.onLoad(takes(300 * time.Millisecond))
			wantRows(t, g, span(0, 500))
			db.wantLoads(t, 500)
		})
	}
}

func TestCloseEndsLoadsAndRefusesCalls(t *testing.T) {
	bubble(t, 2, options{}, func(t *testing.T, db *table, g *subject) {
		wantRow(t, g, 0, row(0))
		load := db.stallLoad()
		waiter := async(func() error { return serves(g, 1, row(1)) })
		<-load.reached
		must(t, g.Close())
		must(t, unless(db.running.Load() == 0, "a load outlived Close"))
		wantIs(t, <-waiter, guard.ErrClosed)
		wantError(t, g, 0, guard.ErrClosed)
		wantIs(t, g.Write(background, 0, fails), guard.ErrClosed)
		wantIs(t, g.Invalidate(background, 0), guard.ErrClosed)
		wantIs(t, g.Preload(background, 0), guard.ErrClosed)
		must(t, g.Close())
	})
}

func TestLocalHitAllocatesNothing(t *testing.T) {
	bubble(t, 1, options{}, func(t *testing.T, _ *table, g *subject) {
		if n := testing.AllocsPerRun(10_000, func() { _, _ = g.Get(background, 0) }); n != 0 {
			t.Errorf("a hit makes %v allocations", n)
		}
	})
}

func TestStatsCountEachLookupOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newTable(3)
		g := start(t, db, options{Scan: db.scan, Valid: func(key int) bool { return key >= 0 }})
		must(t, g.Rebuild(background))
		db.remove(1)
		for _, key := range []int{0, 0, 0, 0, 1, -1, 99} {
			_, _ = g.Get(background, key)
		}
		db.onLoad(fails)
		wantError(t, g, 2, errDatabase)
		synctest.Wait()
		want := guard.Stats{
			LocalHits: 3, Loaded: 1, Absent: 1, Invalid: 1, Filtered: 1, Failed: 1, HitRate: 3.0 / 8, AbsentRate: 3.0 / 8,
			Loads: 4, Checks: 1, LoadErrors: 1, Rebuilds: 1, LocalEntries: 2, LocalBytes: g.Stats().LocalBytes, FilterReady: true,
		}
		must(t, unless(g.Stats() == want && want.Lookups() == 8, "got %+v", g.Stats()))

		pass(11 * time.Second)
		wantRow(t, g, 0, row(0))
		must(t, unless(g.Stats().HitRate == 1 && g.Stats().AbsentRate == 0, "the rates are not recent: %+v", g.Stats()))
	})
}

func TestInvalidationReachesEveryKeyWithTheSameString(t *testing.T) {
	value := "old"
	g, err := guard.New(func(context.Context, time.Time) (string, error) { return value, nil }, guard.Options[time.Time, string]{
		KeyString: func(key time.Time) string { return key.UTC().Format(time.RFC3339) },
	})
	must(t, err)
	defer g.Close()
	noon := time.Date(2020, 1, 1, 12, 0, 0, 0, time.UTC)
	spellings := []time.Time{noon, noon.In(time.FixedZone("east", 3600))}
	for _, want := range []string{"old", "new"} {
		value = want
		must(t, g.Invalidate(background, noon))
		for _, key := range spellings {
			if got, err := g.Get(background, key); got != want || err != nil {
				t.Errorf("Get(%v) = %q, %v; want %q", key, got, err, want)
			}
		}
	}
}
