package guard_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/bloomd-io/bloomd/guard"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

func redisKey(key int) string { return "guard:test:" + strconv.Itoa(key) }

// pair starts a Redis and two guards on it.
func pair(t *testing.T, db *table, change func(*options)) (a, b *subject, redis *harness.Session) {
	t.Helper()
	server := startRedis(t)
	one := func() *subject {
		o := onCache(connect(t, server.Addr()))
		if change != nil {
			change(&o)
		}
		return start(t, db, o)
	}
	return one(), one(), server.Connect()
}

func TestAbsenceIsSharedAndLooksLikeNoValue(t *testing.T) {
	t.Parallel()
	db := newTable(0)
	a, b, _ := pair(t, db, nil)
	values := []string{"", "-", "+", "null", "\x00\xff"}
	for key, value := range values {
		db.set(key, value)
	}
	for _, g := range []*subject{a, b} {
		for key, value := range values {
			wantRow(t, g, key, value)
		}
		wantError(t, g, 9, guard.ErrNotFound)
	}
	db.wantLoads(t, 6)
}

func TestSlowLoadDoesNotUndoAWriteOfAnotherProcess(t *testing.T) {
	t.Parallel()
	for name, key := range map[string]int{"an old value": 0, "an absence": 1} {
		t.Run(name, func(t *testing.T) {
			db := newTable(1)
			a, b, _ := pair(t, db, nil)
			raceSlowLoad(t, db, key, a, b)
		})
	}
}

// With no message to tell it, the reader has only the lost lock to go by.
func TestLookupDoesNotTakeTheResultOfAnOvertakenLoad(t *testing.T) {
	t.Parallel()
	db := newTable(0)
	g, _, redis := pair(t, db, nil)
	load := db.stallLoad()
	slow := async(func() error { _, err := g.Get(background, 1); return err })
	<-load.reached
	db.set(1, "new")
	redis.Must("DEL", redisKey(1))
	late := async(func() error { return serves(g, 1, "new") })
	time.Sleep(20 * time.Millisecond) // lets it join the load
	load.release()
	wantIs(t, <-slow, guard.ErrNotFound)
	must(t, <-late)
}

func TestOnlyTheOwnerOfALockReleasesOrFills(t *testing.T) {
	t.Parallel()
	for name, outcome := range map[string]error{"fill": nil, "release": errDatabase} {
		t.Run(name, func(t *testing.T) {
			db := newTable(1)
			a, b, redis := pair(t, db, nil)
			first := newStall()
			db.onLoad(func(ctx context.Context) error { return errors.Join(first.pass(ctx), outcome) })
			ousted := async(func() error { return serves(a, 0, row(0)) })
			<-first.reached
			must(t, unless(redis.Must("PTTL", redisKey(0)).Int() > 0, "the lock does not expire"))
			redis.Must("HSET", redisKey(0), "held", "1") // its time is up

			db.set(0, "new")
			second := db.stallLoad()
			owner := async(func() error { return serves(b, 0, "new") })
			<-second.reached
			lock := redis.Must("HGETALL", redisKey(0))
			first.release()
			wantIs(t, <-ousted, outcome)
			redis.Want(lock, "HGETALL", redisKey(0))
			second.release()
			must(t, <-owner)
			wantRow(t, a, 0, "new")
		})
	}
}

func TestLoadThatEndsBadlyLeavesNoLock(t *testing.T) {
	t.Parallel()
	db := newTable(1)
	impatient, _, redis := pair(t, db, func(o *options) { o.Limit.Timeout = 20 * time.Millisecond })
	for _, hook := range []func(context.Context) error{fails, func(context.Context) error { panic("boom") }, newStall().pass} {
		db.onLoad(hook)
		must(t, unless(serves(impatient, 0, row(0)) != nil, "the load succeeded"))
		redis.Want(":0\r\n", "EXISTS", redisKey(0))
	}

	g, _, redis := pair(t, db, nil)
	load := db.stallLoad()
	ctx, cancel := context.WithCancel(background)
	caller := async(func() error { _, err := g.Get(ctx, 0); return err })
	<-load.reached
	cancel()
	wantIs(t, <-caller, context.Canceled)
	redis.Want(":1\r\n", "HEXISTS", redisKey(0), "owner")
	must(t, g.Close())
	redis.Want(":0\r\n", "EXISTS", redisKey(0))
}

func TestReadThatWasGivenUpOnLeavesNoLock(t *testing.T) {
	t.Parallel()
	server := startRedis(t)
	o := onCache(connect(t, server.Addr()))
	o.Timeout = 500 * time.Millisecond
	g := start(t, newTable(2), o)
	wantRow(t, g, 0, row(0))
	server.Pause()
	wantRow(t, g, 1, row(1)) // a hung Redis costs a lookup one Timeout
	server.Resume()
	must(t, g.Close())
	server.Connect().Want(":0\r\n", "EXISTS", redisKey(1))
}

func TestNoWaitDoesNotWaitForAnotherProcess(t *testing.T) {
	t.Parallel()
	db := newTable(1)
	a, b, redis := pair(t, db, func(o *options) { o.NoWait, o.LocalTTL = true, guard.Off })
	load := db.stallLoad()
	first := async(func() error { return serves(a, 0, row(0)) })
	<-load.reached
	wantError(t, b, 0, guard.ErrBusy)
	load.release()
	must(t, <-first)

	redis.Must("DEL", redisKey(0)) // evicted
	db.set(0, "new")
	load = db.stallLoad()
	first = async(func() error { return serves(b, 0, "new") })
	<-load.reached
	wantRow(t, a, 0, row(0))
	load.release()
	must(t, <-first)
}

func TestEveryEntryInRedisExpires(t *testing.T) {
	t.Parallel()
	for _, ttl := range []time.Duration{time.Nanosecond, time.Hour} {
		g, _, redis := pair(t, newTable(100), func(o *options) { o.TTL, o.AbsentTTL, o.StaleFor, o.Jitter = ttl, ttl, guard.Off, 1 })
		_, err := g.GetMany(background, span(0, 200))
		must(t, err)
		minutes := map[int64]bool{}
		for key := range 200 {
			left := redis.Must("PTTL", redisKey(key)).Int()
			must(t, unless(left != -1 && left <= ttl.Milliseconds()+1, "a TTL of %v became %d ms", ttl, left))
			minutes[left/60_000] = true
		}
		must(t, unless(ttl < time.Hour || len(minutes) > 30, "the entries expire in %d different minutes", len(minutes)))
	}
}

func TestFailedInvalidationIsReportedAndRetried(t *testing.T) {
	t.Parallel()
	db, server := newTable(2), startRedis(t)
	link := newLink(t, server.Addr())
	writer, other := start(t, db, onCache(connect(t, link.addr()))), start(t, db, onCache(connect(t, server.Addr())))
	wantRow(t, other, 0, row(0))
	link.cut()
	wantIs(t, writer.Write(background, 0, db.setting(0, "new")), guard.ErrInvalidation)
	must(t, unless(writer.Stats().PendingInvalidations == 1, "got %+v", writer.Stats()))
	link.heal()
	wantRow(t, writer, 0, "new") // whatever Redis still holds
	harness.Eventually(t, func() error { return serves(other, 0, "new") })

	link.cut()
	wantIs(t, writer.Invalidate(background, 1), guard.ErrInvalidation)
	wantIs(t, writer.Close(), guard.ErrInvalidation)
}

func TestInvalidationMissedWhileCutOffIsMadeUp(t *testing.T) {
	t.Parallel()
	db, server := newTable(2), startRedis(t)
	link := newLink(t, server.Addr())
	g, writer := start(t, db, onCache(connect(t, link.addr()))), start(t, db, onCache(connect(t, server.Addr())))
	settle(t, g, writer)
	wantRow(t, g, 1, row(1))
	link.cut()
	must(t, writer.Write(background, 1, db.setting(1, "new")))
	wantRow(t, g, 1, row(1))
	link.heal()
	harness.Eventually(t, func() error { return serves(g, 1, "new") })
}

func TestPinnedKeyIsRestoredAfterEvictionFromRedis(t *testing.T) {
	t.Parallel()
	db := newTable(1)
	g, _, redis := pair(t, db, nil)
	must(t, g.Pin(background, 0))
	redis.Must("FLUSHALL")
	harness.Eventually(t, func() error {
		return unless(payloadField(redis, 0) != "", "the key is not back")
	})
	db.wantLoads(t, 2)
}

func TestInsertIsSeenAtOnceByAProcessThatDeniedIt(t *testing.T) {
	t.Parallel()
	for _, localAbsences := range []bool{false, true} {
		db, filter := newTable(1), startFilterServer(t)
		a, b, _ := pair(t, db, func(o *options) {
			o.Scan, o.Filter, o.LocalAbsences, o.AbsentTTL = db.scan, onFilter(t, db, filter).Filter, localAbsences, time.Hour
		})
		must(t, a.Rebuild(background))
		must(t, b.Invalidate(background, span(1, 25)...)) // false positives, in effect
		settle(t, a, b)
		for key := 1; key < 50; key++ {
			wantError(t, a, key, guard.ErrNotFound)
			wantError(t, a, key, guard.ErrNotFound)
			must(t, b.Write(background, key, db.setting(key, row(key))))
			if localAbsences {
				harness.Eventually(t, func() error { return serves(a, key, row(key)) })
			}
			wantRow(t, a, key, row(key))
		}
		must(t, unless(localAbsences == (a.Stats().Filtered < 50), "got %+v", a.Stats()))
	}
}

func TestGetManyTakesAFixedNumberOfRoundTrips(t *testing.T) {
	t.Parallel()
	db := newTable(3000)
	cache, filter := connect(t, startRedis(t).Addr()), connect(t, startFilterServer(t))
	cacheTrips, filterTrips := countTrips(cache), countTrips(filter)
	o := filtering(db)
	o.Cache, o.Filter.Client, o.LocalTTL = cache, filter, guard.Off
	g := start(t, db, o)
	must(t, g.Rebuild(background))
	wantRow(t, g, 0, row(0)) // loads the scripts
	for _, keys := range [][]int{span(1, 10), span(10, 3000)} {
		for _, want := range [][3]int64{{1, 2, 1}, {1, 1, 0}} { // cold, then from Redis
			g := start(t, db, o)
			must(t, filters(g)) // its first lookup also asks which server this is
			db.loads.Store(0)
			cacheTrips.Store(0)
			filterTrips.Store(0)
			wantRows(t, g, keys)
			got := [3]int64{filterTrips.Load(), cacheTrips.Load(), db.loads.Load()}
			must(t, unless(got == want, "%d keys took %v trips to the filter, Redis and the database, want %v", len(keys), got, want))
		}
	}
}

func TestNoGoroutineOutlivesClose(t *testing.T) {
	db, server := newTable(10), startRedis(t)
	filterAddr := harness.Start(t).Addr() // a process, whose goroutines are its own
	for _, o := range []options{onCache(connect(t, server.Addr())), onCache(connectRing(t, time.Hour, server.Addr()))} {
		o.Scan, o.Filter = db.scan, onFilter(t, db, filterAddr).Filter
		before := goleak.IgnoreCurrent()
		g := start(t, db, o)
		must(t, g.Rebuild(background))
		must(t, g.Pin(background, 0))
		must(t, g.Write(background, 1, db.setting(1, row(1))))
		load := db.stallLoad()
		waiter := async(func() error { return serves(g, 1, row(1)) })
		<-load.reached
		rebuilt := async(func() error { return g.Rebuild(background) })
		must(t, g.Close())
		<-waiter
		<-rebuilt
		goleak.VerifyNone(t, before)
	}
}
