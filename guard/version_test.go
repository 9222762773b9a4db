package guard_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/guard"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/mirror"
)

// A detour stands between a client and its server, for pipelines.
type detour func(cmds []redis.Cmder, send func([]redis.Cmder) error) error

func (detour) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (detour) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (d detour) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		return d(cmds, func(cmds []redis.Cmder) error { return next(ctx, cmds) })
	}
}

// isLook tells the read that a guard makes each second from a lookup.
func isLook(cmd redis.Cmder) bool { return cmd.Name() == "pttl" }

// detoured starts a guard that has no Scan, and waits until it uses the filter.
func detoured(t *testing.T, db *table, addr string, d detour) *subject {
	o, client := onFilter(t, db, addr), connect(t, addr)
	o.Scan, o.Filter.Client = nil, client
	client.AddHook(d)
	g := start(t, db, o)
	harness.Eventually(t, func() error { return filters(g) })
	return g
}

func TestANewGuardsRenewalDoesNotHideARestore(t *testing.T) {
	t.Parallel()
	db, server := newTable(10), harness.Start(t)
	build(t, db, onFilter(t, db, server.Addr()))
	server.Connect().Must("EXPIRE", liveFilter, "1800") // as in a backup that is half an hour old
	restore := withCopy(t, server)
	server.Connect().Must("EXPIRE", liveFilter, "3600")
	var late atomic.Bool
	old := detoured(t, db, server.Addr(), func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		if late.Load() {
			return errors.New("not connected again yet")
		}
		return send(cmds)
	})
	must(t, old.Write(background, 10, db.setting(10, row(10))))

	late.Store(true)
	restore()
	fresh := reader(t, db, server.Addr())
	harness.Eventually(t, func() error { return unless(fresh.Stats().FilterReady, "the new guard has not looked at the filter") })
	must(t, fresh.Close())
	late.Store(false)
	wantRow(t, old, 10, row(10))
}

func TestAnotherGuardsRebuildIsTrustedAfterTheServersClockHasGoneBack(t *testing.T) {
	t.Parallel()
	for name, deleted := range map[string]bool{"over the old filter": false, "after it was deleted": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, server := newTable(10), harness.Start(t)
			build(t, db, onFilter(t, db, server.Addr()))
			g, admin := reader(t, db, server.Addr()), server.Connect()
			harness.Eventually(t, func() error { return filters(g) })
			admin.Must("EXPIRE", liveFilter, "86400") // as a clock that was a day ahead would have set it
			must(t, g.Write(background, 10, db.setting(10, row(10))))
			if deleted {
				admin.Must("DEL", liveFilter)
				build(t, db, onFilter(t, db, server.Addr()))
				wantRow(t, g, 10, row(10)) // this one cannot be told from a restore
			}
			build(t, db, onFilter(t, db, server.Addr()))
			must(t, filters(g))
		})
	}
}

// A cluster client with RouteRandomly sends the commands of one pipeline to several nodes, so they run in any order.
func TestALookupThatStraddlesARebuildLeavesItTrusted(t *testing.T) {
	t.Parallel()
	db, server := newTable(100), harness.Start(t)
	builder := start(t, db, onFilter(t, db, server.Addr()))
	must(t, builder.Rebuild(background))
	var armed atomic.Bool
	g := detoured(t, db, server.Addr(), func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		if last := len(cmds) - 1; cmds[last].Name() == "pexpiretime" && armed.Swap(false) {
			return errors.Join(send(cmds[last:]), builder.Rebuild(background), send(cmds[:last]))
		}
		return send(cmds)
	})
	must(t, g.Write(background, 100, db.setting(100, row(100))))
	for key := range 10 {
		db.remove(key)
	}
	armed.Store(true)
	must(t, errors.Join(filters(g), unless(!armed.Load(), "no lookup was split"), filters(g)))
}

func TestAGuardRenewsTheFilterDuringItsOwnLongScan(t *testing.T) {
	t.Parallel()
	db, server := newTable(10), harness.Start(t)
	build(t, db, onFilter(t, db, server.Addr()))
	o, admin, scanning := onFilter(t, db, server.Addr()), server.Connect(), make(chan struct{}, 1)
	o.Filter.RebuildEvery, o.Filter.ScanTimeout = time.Hour, time.Hour
	o.Scan = func(ctx context.Context, _ func(int) error) error {
		scanning <- struct{}{}
		<-ctx.Done()
		return ctx.Err()
	}
	start(t, db, o)
	harness.Eventually(t, func() error { return unless(len(scanning) > 0, "no scan has begun") })
	admin.Must("EXPIRE", liveFilter, "600")
	harness.Eventually(t, func() error { return unless(admin.Must("TTL", liveFilter).Int() > 3000, "the filter was not renewed") })
}

func TestARetryThatFindsNoRoomEndsTheDenialOfItsRow(t *testing.T) {
	t.Parallel()
	db, server := newTable(10), harness.Start(t)
	o := onFilter(t, db, server.Addr())
	o.Filter.Capacity = 100
	build(t, db, o)
	var down atomic.Bool
	g := detoured(t, db, server.Addr(), func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		if down.Load() && !slices.ContainsFunc(cmds, isLook) {
			return errors.New("unreachable")
		}
		return send(cmds)
	})
	other, rows := reader(t, db, server.Addr()), span(10, 500)
	server.Connect().Must("CONFIG", "SET", "maxmemory", "1")
	for _, key := range rows {
		db.set(key, row(key))
	}
	down.Store(true)
	must(t, unless(errors.Is(g.Invalidate(background, rows...), guard.ErrInvalidation), "the first add did not fail"))
	down.Store(false)
	harness.Eventually(t, func() error {
		_, err := other.Get(background, rows[0])
		return err
	})
	wantRows(t, other, rows)
}

func TestARenewalCostsAMirrorNoNewCopy(t *testing.T) {
	t.Parallel()
	db, server := newTable(10), harness.Start(t)
	build(t, db, onFilter(t, db, server.Addr()))
	m, err := mirror.Open(background, connect(t, server.Addr()), liveFilter)
	must(t, err)
	copies, admin := closing(t, m).Stats().Copies, server.Connect()
	admin.Want(":1\r\n", "EXPIRE", liveFilter, "7200", "GT")
	admin.Must("BF.ADD", liveFilter, "later")
	harness.Eventually(t, func() error {
		view, leased := m.View()
		return unless(leased && view.ContainsString("later"), "the mirror lacks the add")
	})
	must(t, unless(m.Stats().Copies == copies, "%d copies, want %d", m.Stats().Copies, copies))
}
