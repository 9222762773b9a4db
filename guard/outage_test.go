package guard_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/bloomd-io/bloomd/guard"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

func TestFailedWriteLeavesTheOldValueForAnOutage(t *testing.T) {
	bubble(t, 2, options{TTL: time.Minute}, func(t *testing.T, db *table, g *subject) {
		must(t, g.Pin(background, 0))
		wantRow(t, g, 1, row(1))
		db.onLoad(fails)
		wantIs(t, g.WriteMany(background, span(0, 2), fails), errDatabase)
		wantRows(t, g, span(0, 2))
		pass(time.Hour)
		wantIs(t, g.Delete(background, 0, fails), errDatabase)
		wantRow(t, g, 0, row(0))
		wantError(t, g, 1, errDatabase)

		// A commit that is another guard's write has saved its change.
		saved := func(context.Context) error { return fmt.Errorf("orders: %w", guard.ErrInvalidation) }
		wantIs(t, g.Update(background, 0, saved), guard.ErrInvalidation)
		wantError(t, g, 0, errDatabase)
	})
}

func TestFailedWriteOnAnotherGuardLeavesOnlyAFallback(t *testing.T) {
	t.Parallel()
	db, addr := newTable(3), startRedis(t).Addr()
	o := onCache(connect(t, addr))
	o.Breaker.Failures = guard.Off
	writer, other := start(t, db, o), start(t, db, o)
	settle(t, other, writer)
	wantRow(t, writer, 1, row(1))
	wantRow(t, other, 1, row(1))

	db.onLoad(fails)
	wantIs(t, writer.Update(background, 1, func(ctx context.Context) error {
		return errors.Join(db.setting(1, "new")(ctx), errDatabase) // only the reply was lost
	}), errDatabase)
	harness.Eventually(t, func() error {
		wantRow(t, other, 1, row(1))
		return unless(other.Stats().StaleHits > 0, "the message did not arrive")
	})
	wantRow(t, writer, 1, row(1))

	db.onLoad(nil)
	wantRow(t, other, 1, "new")
	wantRow(t, writer, 1, "new")
}

func TestLookupWithAFallbackWaitsOnlyOnceForADatabaseThatHangs(t *testing.T) {
	t.Parallel()
	db, server := newTable(1), startRedis(t)
	o := onCache(connect(t, server.Addr()))
	o.LocalTTL, o.Breaker.Failures = guard.Off, guard.Off
	g := start(t, db, o)
	wantRow(t, g, 0, row(0))
	server.Connect().Must("FLUSHALL")
	db.onLoad(func(context.Context) error { return context.DeadlineExceeded })
	wantRow(t, g, 0, row(0))

	db.set(0, "new")
	load := db.stallLoad()
	for range 3 {
		wantRow(t, g, 0, row(0))
	}
	<-load.reached
	must(t, unless(g.Stats().LoadErrors == 1, "a lookup waited for the load to time out: %+v", g.Stats()))
	load.release()
	must(t, g.Preload(background, 0)) // which does wait
	wantRow(t, g, 0, "new")
}

func TestLookupWithAFallbackWaitsOnlyOnceForALockThatIsNeverFree(t *testing.T) {
	t.Parallel()
	db, server := newTable(1), startRedis(t)
	admin := server.Connect()
	o := onCache(connect(t, server.Addr()))
	o.LocalTTL, o.Timeout, o.Limit.MaxWait, o.Limit.Timeout = guard.Off, time.Second, time.Millisecond, 500*time.Millisecond
	g := start(t, db, o)
	wantRow(t, g, 0, row(0))
	admin.Must("DEL", redisKey(0))
	admin.Must("HSET", redisKey(0), "owner", "others", "held", "99999999999999")
	wantRow(t, g, 0, row(0))

	ctx, cancel := context.WithTimeout(background, 4*time.Second) // less than two locks
	defer cancel()
	_, err := g.Get(ctx, 0)
	must(t, err)
}
