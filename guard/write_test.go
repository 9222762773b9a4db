package guard_test

import (
	"context"
	"errors"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bloomd-io/bloomd/guard"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

func TestFailedCommitIsNeverAnErrInvalidation(t *testing.T) {
	t.Parallel()
	db, link := newTable(1), newLink(t, startRedis(t).Addr())
	g := start(t, db, onCache(connect(t, link.addr())))
	link.cut()
	for _, write := range []func(context.Context, int, func(context.Context) error) error{g.Write, g.Update, g.Delete} {
		err := write(background, 0, fails)
		must(t, unless(errors.Is(err, errDatabase) && !errors.Is(err, guard.ErrInvalidation), "got %v", err))
	}
	must(t, unless(g.Stats().PendingInvalidations == 1, "the commit may have happened, but: %+v", g.Stats()))
}

func TestUpdateAndDeleteNeedNoFilter(t *testing.T) {
	t.Parallel()
	db, link := newTable(4), newLink(t, startFilterServer(t))
	a, b, _ := pair(t, db, func(o *options) {
		o.Scan, o.Filter, o.LocalTTL = db.scan, onFilter(t, db, link.addr()).Filter, guard.Off
	})
	must(t, a.Rebuild(background))
	wantRows(t, b, span(0, 4))
	link.cut()
	wantIs(t, a.Write(background, 9, fails), guard.ErrWriteRefused)
	wantIs(t, a.Invalidate(background, 9), guard.ErrInvalidation) // which holds up no other key

	must(t, a.Update(background, 0, db.setting(0, "new")))
	must(t, a.Delete(background, 1, func(context.Context) error { db.remove(1); return nil }))
	must(t, a.UpdateMany(background, []int{2, 3}, func(context.Context) error { db.set(2, "two"); db.set(3, "three"); return nil }))
	wantRow(t, b, 0, "new")
	wantError(t, b, 1, guard.ErrNotFound)
	wantRow(t, b, 2, "two")
	wantRow(t, b, 3, "three")
	must(t, unless(a.Stats().PendingInvalidations == 1, "got %+v", a.Stats()))
}

func TestOldRowFromALaggingReplicaIsSoonGone(t *testing.T) {
	for name, key := range map[string]int{"an old value": 0, "an absence": 1} {
		t.Run(name, func(t *testing.T) {
			bubble(t, 1, options{}, func(t *testing.T, replica *table, g *subject) {
				must(t, g.Write(background, key, func(context.Context) error {
					time.AfterFunc(100*time.Millisecond, func() { replica.set(key, "new") })
					return nil
				}))
				must(t, unless(serves(g, key, "new") != nil, "the replica does not lag"))
				pass(2 * time.Second)
				wantRow(t, g, key, "new")
				pass(4 * time.Minute)
				wantRow(t, g, key, "new")
				replica.wantLoads(t, 2)
			})
		})
	}
}

func TestValueLoadedJustAfterAWriteStillServesInAnOutage(t *testing.T) {
	bubble(t, 1, options{}, func(t *testing.T, db *table, g *subject) {
		must(t, g.Update(background, 0, db.setting(0, "new")))
		wantRow(t, g, 0, "new")
		db.onLoad(fails)
		pass(time.Minute)
		wantRow(t, g, 0, "new")
	})
}

func TestLagIsHeededByAGuardThatStartsAfterTheWriterHasGone(t *testing.T) {
	t.Parallel()
	replica, server := newTable(1), startRedis(t)
	one := func() *subject {
		o := onCache(connect(t, server.Addr()))
		o.ReplicaLag = time.Second
		return start(t, replica, o)
	}
	writer := one()
	time.AfterFunc(500*time.Millisecond, func() { replica.set(0, "new") })
	must(t, writer.Invalidate(background, 0))
	must(t, writer.Close())
	for _, g := range []*subject{one(), one()} {
		_, err := g.Get(background, 0)
		must(t, err)
		defer harness.Eventually(t, func() error { return serves(g, 0, "new") })
	}
}

func TestInvalidateAllForgetsValuesAbsencesAndTheFilter(t *testing.T) {
	filtered(t, 100, options{Filter: guard.Filter{CheckRate: guard.Off}}, func(t *testing.T, db *table, g *subject) {
		wantRows(t, g, span(0, 99))
		must(t, g.Invalidate(background, 200))
		pass(3 * time.Second)
		wantError(t, g, 200, guard.ErrNotFound)
		load := db.stallLoad()
		slow := async(func() error { return serves(g, 99, row(99)) })
		<-load.reached

		for round := range 2 { // no pause holds up the second rebuild
			db.removeAll(span(1, 99))
			for _, key := range []int{0, 99, 200, 300 + round} {
				db.set(key, "new")
			}
			must(t, g.InvalidateAll(background))
			if round == 0 {
				load.release()
				must(t, <-slow)
			}
			synctest.Wait()
			for _, key := range []int{0, 99, 200, 300 + round} {
				wantRow(t, g, key, "new")
			}
			must(t, denies(g, 1))
		}
	})
}

func TestInvalidateAllSparesOtherNamesAndReportsAFailure(t *testing.T) {
	t.Parallel()
	db, server := newTable(3000), startRedis(t)
	link := newLink(t, server.Addr())
	o, other := onCache(connect(t, link.addr())), onCache(connect(t, server.Addr()))
	o.LoadMany, other.Name = db.loadMany, "test2"
	g := start(t, db, o)
	wantRows(t, g, span(0, 3000))
	wantRow(t, start(t, db, other), 0, row(0))
	must(t, g.InvalidateAll(background))
	server.Connect().Want(":1\r\n", "DBSIZE")
	link.cut()
	wantText(t, g.InvalidateAll(background), "invalidating all keys")
}

// announce runs the commands that docs/guard.md gives to writers in other languages.
func announce(t *testing.T, filterAddr, cacheAddr string, key int) {
	t.Helper()
	blocks := docBlocks(t, "redis")
	redisCLI(t, filterAddr, blocks[0], key)
	redisCLI(t, cacheAddr, blocks[1], key)
}

func redisCLI(t *testing.T, addr, commands string, key int) {
	t.Helper()
	cli := exec.Command(testenv.Program(t, "redis-cli"), "-u", "redis://"+addr)
	cli.Stdin = strings.NewReader(strings.NewReplacer("users", "test", "42", strconv.Itoa(key)).Replace(commands))
	out, err := cli.CombinedOutput()
	must(t, err)
	rest := strings.ReplaceAll(string(out), "ERR not found", "")
	must(t, unless(!strings.Contains(rest, "ERR") && !strings.Contains(rest, "OOM"), "redis-cli printed %s", out))
}

// A guard that has yet to get the message must not put the replica's old row in Redis for a whole TTL.
func TestAnnouncedChangeIsHeededByAGuardThatMissedItsMessage(t *testing.T) {
	t.Parallel()
	replica, server := newTable(1), startRedis(t)
	admin := server.Connect()
	admin.Must("CONFIG", "SET", "maxmemory", "1")
	time.AfterFunc(time.Second, func() { replica.set(0, "new") })
	redisCLI(t, server.Addr(), docBlocks(t, "redis")[2], 0)
	admin.Must("CONFIG", "SET", "maxmemory", "0")
	g := start(t, replica, onCache(connect(t, server.Addr())))
	harness.Eventually(t, func() error { return serves(g, 0, "new") })
}

func TestChangeIsAnnouncedWithRedisCLI(t *testing.T) {
	t.Parallel()
	db, filter, cache := newTable(2), startFilterServer(t), startRedis(t).Addr()
	one := func() *subject {
		o := onFilter(t, db, filter)
		o.Cache, o.ReplicaLag = connect(t, cache), 2*time.Second
		return start(t, db, o)
	}
	a, b := one(), one()
	must(t, a.Rebuild(background))
	settle(t, a, b)
	settle(t, b, a)
	wantRow(t, a, 1, row(1))
	wantRow(t, b, 1, row(1))
	must(t, denies(a, 2))

	// The insert falls after the snapshot of a rebuild's scan.
	scan := db.stallScan(t)
	built := async(func() error { return a.Rebuild(background) })
	<-scan.reached
	db.set(2, row(2))
	announce(t, filter, cache, 2)
	scan.release()
	must(t, <-built)
	wantRow(t, a, 2, row(2))

	// The update reaches the loader's replica late.
	replicated := time.Now().Add(time.Second)
	time.AfterFunc(time.Until(replicated), func() { db.set(1, "new") })
	announce(t, filter, cache, 1)
	for _, g := range []*subject{a, b} {
		harness.Eventually(t, func() error { return serves(g, 1, "new") })
	}
}

func TestFullRedisStillTakesInvalidations(t *testing.T) {
	t.Parallel()
	db := newTable(1)
	a, b, redis := pair(t, db, func(o *options) { o.ReplicaLag, o.LocalTTL = time.Second, guard.Off })
	wantRow(t, b, 0, row(0))
	redis.Must("CONFIG", "SET", "maxmemory", "1")
	must(t, a.UpdateMany(background, []int{0, 1}, db.setting(0, "new")))
	wantRow(t, b, 0, "new")
}

func TestRebuildThatInvalidateAllOvertakesHoldsUpNoOther(t *testing.T) {
	eachFilter(t, 1000, func(t *testing.T, db *table, builder, other *subject) {
		must(t, builder.Rebuild(background))
		scan := db.stallScan(t)
		must(t, other.InvalidateAll(background))
		<-scan.reached
		db.removeAll(span(1, 1000))
		must(t, other.InvalidateAll(background))
		scan.release()
		harness.Eventually(t, func() error { return filters(other) })
		must(t, unless(builder.Stats().RebuildErrors == 0, "got %+v", builder.Stats()))
	})
}
