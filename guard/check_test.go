package guard_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bloomd-io/bloomd/guard"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// filtered is a bubble whose guard has an embedded filter, and otherwise the options given.
func filtered(t *testing.T, rows int, o options, test func(*testing.T, *table, *subject)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		db := newTable(rows)
		o.Scan, o.Filter.ErrorRate, o.Filter.Capacity = db.scan, 1e-9, 1000
		g := start(t, db, o)
		must(t, g.Rebuild(background))
		test(t, db, g)
	})
}

// checking is onFilter with the default checks.
func checking(t *testing.T, db *table, addr string) options {
	o := onFilter(t, db, addr)
	o.Filter.CheckRate = 0
	return o
}

// floodAbsent asks for an absent key each millisecond, and returns a function that ends that.
func floodAbsent(t *testing.T, g *subject, key func(i int) int) (stop func()) {
	ctx, cancel := context.WithCancel(background)
	done := async(func() error {
		for i := 0; ctx.Err() == nil; i++ {
			if _, err := g.Get(background, key(i)); !errors.Is(err, guard.ErrNotFound) {
				return errors.Join(errors.New("an absent key was not denied"), err)
			}
			time.Sleep(time.Millisecond)
		}
		return nil
	})
	return func() {
		cancel()
		must(t, <-done)
	}
}

func TestRowInsertedBehindTheGuardsBackIsFound(t *testing.T) {
	var log logBuffer
	filtered(t, 10, options{Logger: log.logger()}, func(t *testing.T, db *table, g *subject) {
		for range 50 { // a check caches no absence
			wantError(t, g, 10, guard.ErrNotFound)
			pass(200 * time.Millisecond)
		}
		db.set(10, row(10))
		scan := db.stallScan(t)
		wantRow(t, g, 10, row(10))
		must(t, log.holds("denied a row that exists"))
		must(t, log.holds("key=10"))
		s := g.Stats()
		must(t, unless(s.Checks == 51 && s.FilterMisses == 1 && s.Filtered == 50 && s.Loaded == 1 && !s.FilterReady, "got %+v", s))

		<-scan.reached
		wantError(t, g, 11, guard.ErrNotFound)
		must(t, unless(g.Stats().Unfiltered == 1, "the filter is still trusted: %+v", g.Stats()))
		scan.release()
		synctest.Wait()
		must(t, filters(g))
		wantRow(t, g, 10, row(10))
	})
}

func TestOneFoundRowLetsTheRestOfItsBatchThrough(t *testing.T) {
	for _, many := range []bool{false, true} {
		var db *table
		var o options
		if many {
			o.LoadMany = func(ctx context.Context, keys []int) (map[int]string, error) { return db.loadMany(ctx, keys) }
		}
		filtered(t, 0, o, func(t *testing.T, table *table, g *subject) {
			db = table
			for key := range 500 {
				db.set(key, row(key))
			}
			wantRows(t, g, span(0, 500))
		})
	}
}

func TestLookupsOfADeniedKeyShareItsCheck(t *testing.T) {
	filtered(t, 0, options{}, func(t *testing.T, db *table, g *subject) {
		db.set(0, row(0))
		db.onLoad(takes(time.Second))
		must(t, errors.Join(together(1000, func(int) error { return serves(g, 0, row(0)) })...))
		db.wantLoads(t, 1)
	})
}

func TestPreloadCachesARowThatOnlyACheckFinds(t *testing.T) {
	filtered(t, 0, options{ReplicaLag: guard.Off}, func(t *testing.T, db *table, g *subject) {
		db.set(0, row(0))
		must(t, g.Preload(background, 0))
		db.onLoad(fails)
		wantRow(t, g, 0, row(0))
	})
}

var floods = map[string]func(i int) int{
	"of new keys":         func(i int) int { return -1 - i },
	"of each key twice":   func(i int) int { return -1 - i/2 },
	"of one key":          func(int) int { return -1 },
	"of fifty dead links": func(i int) int { return -1 - i%50 },
}

func TestDatabaseSeesOnlyTheBudgetOfAFlood(t *testing.T) {
	for name, key := range floods {
		for limit, perSecond := range map[float64]int64{0: 10, 20: 2} {
			filtered(t, 0, options{Limit: guard.Limit{Rate: limit}}, func(t *testing.T, db *table, g *subject) {
				stop := floodAbsent(t, g, key)
				time.Sleep(20 * time.Second)
				stop()
				loads := db.loads.Load()
				must(t, unless(loads >= 19*perSecond && loads <= 22*perSecond+8, "a flood %s made %d loads in 20 s", name, loads))
			})
		}
	}
}

// keyApartFrom returns a key whose count of refusals no key of the flood's first 70 s overwrites.
func keyApartFrom(g *subject, flood func(i int) int) (key int) {
	taken := map[uint64]bool{}
	for i := range 70_000 {
		taken[guard.RefusalSlot(g, flood(i))] = true
	}
	for taken[guard.RefusalSlot(g, key)] {
		key++
	}
	return key
}

func TestKeyThatIsAskedForAgainIsCheckedDespiteAFlood(t *testing.T) {
	for name, most := range map[string]int{"of new keys": 2, "of each key twice": 3, "of one key": 1, "of fifty dead links": 5} {
		filtered(t, 0, options{}, func(t *testing.T, db *table, g *subject) {
			defer floodAbsent(t, g, floods[name])()
			time.Sleep(time.Minute + 50500*time.Microsecond) // halfway between two tokens
			key := keyApartFrom(g, floods[name])
			db.set(key, row(key))
			for asks := 1; serves(g, key, row(key)) != nil; asks++ {
				must(t, unless(asks < most, "in a flood %s, the row was denied %d times", name, asks))
				time.Sleep(time.Second)
			}
		})
	}
}

func TestSteadyOutsideWriterCausesFewScans(t *testing.T) {
	filtered(t, 0, options{}, func(t *testing.T, db *table, g *subject) {
		insert := func(key int) {
			db.set(key, row(key))
			wantRow(t, g, key, row(key))
		}
		for key := range 3 * 360 {
			insert(key)
			pass(10 * time.Second)
		}
		must(t, unless(db.scans.Load() >= 10 && db.scans.Load() <= 13, "%d scans in three hours", db.scans.Load()))

		pass(3*time.Hour + time.Minute) // the present pause, the one after its rebuild, and an hour
		for key := 5000; key < 5002; key++ {
			must(t, filters(g))
			insert(key)
			pass(11 * time.Second)
		}
		must(t, filters(g))
	})
}

func TestWriteThatOvertakesACheckIsNoMiss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, beforeRead := newTable(0), newStall()
		g := open(t, func(ctx context.Context, key int) (string, error) {
			_ = beforeRead.pass(ctx)
			return db.load(ctx, key)
		}, options{Scan: db.scan})
		must(t, g.Rebuild(background))
		lookup := async(func() error { return serves(g, 0, row(0)) })
		<-beforeRead.reached
		must(t, g.Write(background, 0, db.setting(0, row(0))))
		beforeRead.release()
		must(t, <-lookup)
		must(t, unless(g.Stats().FilterMisses == 0 && g.Stats().FilterReady, "got %+v", g.Stats()))
	})
}

// A database may answer a made-up key with an error, as for an id out of range.
func TestFailedChecksLeaveTheDenialAndTheBreakerAlone(t *testing.T) {
	filtered(t, 1, options{}, func(t *testing.T, db *table, g *subject) {
		db.onLoad(fails)
		stop := floodAbsent(t, g, floods["of new keys"])
		time.Sleep(10 * time.Second)
		stop()
		must(t, unless(g.Stats().LoadErrors > 100 && !g.Stats().DatabaseTripped, "got %+v", g.Stats()))
		db.onLoad(nil)
		wantRow(t, g, 0, row(0))
	})
}

func TestSlowChecksLeaveSlotsForOtherLoads(t *testing.T) {
	filtered(t, 3, options{Limit: guard.Limit{Concurrency: 4}}, func(t *testing.T, db *table, g *subject) {
		db.onLoad(takes(4 * time.Second))
		must(t, errors.Join(together(23, func(i int) error {
			if i < 20 {
				_, err := g.Get(background, -1-i)
				return unless(errors.Is(err, guard.ErrNotFound), "got %v", err)
			}
			time.Sleep(time.Second)
			return serves(g, i-20, row(i-20))
		})...))
	})
}

func TestCallerThatGivesUpOnACheckGetsItsOwnError(t *testing.T) {
	filtered(t, 0, options{}, func(t *testing.T, db *table, g *subject) {
		db.set(0, row(0))
		db.onLoad(takes(time.Second))
		ctx, cancel := context.WithTimeout(background, time.Millisecond)
		defer cancel()
		_, err := g.Get(ctx, 0)
		wantIs(t, err, context.DeadlineExceeded)
		pass(time.Second)
		must(t, unless(g.Stats().FilterMisses == 1, "got %+v", g.Stats()))
	})
}

func TestReplicasWithPrivateFiltersFindEachOthersRows(t *testing.T) {
	filtered(t, 0, options{}, func(t *testing.T, db *table, a *subject) {
		replicas := []*subject{a, start(t, db, options{Scan: db.scan})}
		for key := range 200 {
			must(t, replicas[key%2].Write(background, key, db.setting(key, row(key))))
			wantRow(t, replicas[1-key%2], key, row(key))
			pass(time.Second)
		}
	})
}

func TestMissEndsEveryGuardsTrustUntilOneHasRebuilt(t *testing.T) {
	t.Parallel()
	db, addr := newTable(1), startFilterServer(t)
	build(t, db, onFilter(t, db, addr))
	o := checking(t, db, addr)
	o.Scan = nil
	finder, unchecked := start(t, db, o), reader(t, db, addr)
	insert := func(keys ...int) {
		for _, key := range keys {
			db.set(key, row(key))
		}
		must(t, denies(unchecked, keys[1]))
		wantRow(t, finder, keys[0], row(keys[0]))
		wantRows(t, unchecked, keys)
	}
	insert(1, 2)

	builders := []*subject{start(t, db, onFilter(t, db, addr)), start(t, db, onFilter(t, db, addr))}
	admin := harness.Connect(t, addr)
	for round, pause := range []int64{10_000, 20_000, 40_000} {
		harness.Eventually(t, func() error { return filters(unchecked) })
		left := admin.Must("PTTL", "guard:{test}:pause").Int()
		must(t, unless(left > pause/2 && db.scans.Load() == int64(2+round), "%d scans, and a pause of %d ms", db.scans.Load(), left))
		admin.Must("PERSIST", "guard:{test}:pause") // however slow this machine is
		insert(10*round+3, 10*round+4)
		if round == 0 {
			time.Sleep(1200 * time.Millisecond) // each builder looks once a second
			must(t, unless(filters(builders[0]) != nil && db.scans.Load() == 2, "the pause was ignored"))
		}
		admin.Must("DEL", "guard:{test}:pause")
	}
}

func TestMissDuringARebuildEndsTrustInTheNewFilterToo(t *testing.T) {
	t.Parallel()
	for name, shared := range map[string]bool{"embedded": false, "shared": true} {
		t.Run(name, func(t *testing.T) {
			db := newTable(0)
			o := checking(t, db, startFilterServer(t))
			if !shared {
				o.Filter.Client = nil
			}
			g := start(t, db, o)
			must(t, g.Rebuild(background))
			scan, later := newStall(), make(chan struct{})
			defer close(later)
			var scans atomic.Int64
			db.onScan(func() error {
				if scans.Add(1) > 1 {
					<-later
				}
				return scan.pass(t.Context())
			})
			built := async(func() error { return g.Rebuild(background) })
			<-scan.reached
			db.set(0, row(0))
			wantRow(t, g, 0, row(0))
			scan.release()
			must(t, <-built)
			must(t, unless(filters(g) != nil, "a filter from a scan before the insert is trusted"))
		})
	}
}

func TestMissIsReportedOnceTheFilterAnswersAgain(t *testing.T) {
	t.Parallel()
	db, addr := newTable(0), startFilterServer(t)
	build(t, db, onFilter(t, db, addr))
	link := newLink(t, addr)
	o := checking(t, db, link.addr())
	o.Scan = nil
	finder, other := start(t, db, o), reader(t, db, addr)
	db.set(0, row(0))
	db.set(1, row(1))
	db.onLoad(func(context.Context) error { link.cut(); return nil })
	wantRow(t, finder, 0, row(0))
	db.onLoad(nil)
	must(t, denies(other, 1))
	link.heal()
	harness.Eventually(t, func() error { return serves(other, 1, row(1)) })
}

// polls are the ways in which a client asks for the same keys again and again.
var polls = map[string]func(g *subject, keys []int) (found bool){
	"in one batch": func(g *subject, keys []int) bool {
		rows, _ := g.GetMany(background, keys)
		return len(rows) > 0
	},
	"one by one": func(g *subject, keys []int) bool {
		return slices.ContainsFunc(keys, func(key int) bool { return serves(g, key, row(key)) == nil })
	},
}

func TestEveryKeyOfAPollGetsItsCheck(t *testing.T) {
	for name, poll := range polls {
		for _, c := range []struct {
			keys   int
			period time.Duration
		}{{30, time.Second}, {100, time.Second}, {100, time.Minute}, {1000, 2 * time.Second}} {
			filtered(t, 0, options{}, func(t *testing.T, db *table, g *subject) {
				db.set(c.keys-1, row(c.keys-1))
				for !poll(g, span(0, c.keys)) {
					must(t, unless(db.loads.Load() < int64(5*c.keys+100), "%s, the last of %d keys had no turn in %d checks", name, c.keys, db.loads.Load()))
					time.Sleep(c.period)
				}
			})
		}
	}
}

func TestRepeatedBurstsWithinTheBudgetAreCheckedInFull(t *testing.T) {
	for name, poll := range polls {
		filtered(t, 0, options{}, func(t *testing.T, db *table, g *subject) {
			poll(g, span(0, 100)) // the budget runs out once
			for round := range 30 {
				time.Sleep(3 * time.Second)
				before := db.loads.Load()
				poll(g, span(0, 20))
				checks := db.loads.Load() - before
				must(t, unless(checks == 20 || round < 3, "%s, round %d had %d checks", name, round, checks))
			}
		})
	}
}
