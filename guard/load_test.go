package guard_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/guard"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

func TestTenThousandLookupsOfAnExpiredKeyMakeOneLoad(t *testing.T) {
	for name, staleFor := range map[string]time.Duration{"waiting": guard.Off, "served stale": time.Hour} {
		t.Run(name, func(t *testing.T) {
			db, cache, filter := newTable(1), startRedis(t), startFilterServer(t)
			guardWith := func(ttl time.Duration) *subject {
				o := onFilter(t, db, filter)
				o.Cache, o.TTL, o.StaleFor = connect(t, cache.Addr()), ttl, staleFor
				return start(t, db, o)
			}
			brief := guardWith(time.Millisecond)
			must(t, brief.Rebuild(background))
			wantRow(t, brief, 0, row(0))
			must(t, brief.Close())
			time.Sleep(5 * time.Millisecond)

			db.loads.Store(0)
			db.set(0, "new")
			db.onLoad(takes(200 * time.Millisecond))
			guards := []*subject{guardWith(time.Hour), guardWith(time.Hour), guardWith(time.Hour), guardWith(time.Hour)}
			must(t, errors.Join(together(10_000, func(i int) error {
				value, err := guards[i%4].Get(background, 0)
				return errors.Join(err, unless(value == "new" || staleFor > 0 && value == row(0), "got %q", value))
			})...))
			for _, g := range guards {
				harness.Eventually(t, func() error { return serves(g, 0, "new") })
			}
			db.wantLoads(t, 1)
		})
	}
}

func TestLimitHoldsWhenRedisIsKilledUnderLoad(t *testing.T) {
	const keys, rate, burst, concurrency = 2000, 200, 20, 4
	db, server := newTable(keys), startRedis(t)
	warm := onCache(connect(t, server.Addr()))
	warm.LoadMany = db.loadMany
	wantRows(t, start(t, db, warm), span(0, keys))

	o := onFilter(t, db, startFilterServer(t))
	o.Cache = closing(t, redis.NewClient(&redis.Options{Addr: server.Addr()})) // with its default retries
	o.Timeout, o.LocalSize, o.LocalTTL, o.HotRate = 0, keys/2, guard.Off, guard.Off
	o.Limit = guard.Limit{Rate: rate, Burst: burst, Concurrency: concurrency, MaxWait: 10 * time.Millisecond}
	g := start(t, db, o)
	harness.Eventually(t, func() error { return g.Rebuild(background) })
	db.onLoad(takes(2 * time.Millisecond))

	ctx, stop := context.WithCancel(background)
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	var next atomic.Int64
	for range 32 {
		clients.Go(func() {
			for ctx.Err() == nil {
				key := int(next.Add(1)) % keys
				if err := serves(g, key, row(key)); err != nil && !errors.Is(err, guard.ErrOverloaded) {
					t.Error(err)
					return
				}
			}
		})
	}
	until := func(what string, done func(guard.Stats) bool) {
		t.Helper()
		harness.Eventually(t, func() error { return unless(done(g.Stats()), "waiting for %s: %+v", what, g.Stats()) })
	}
	until("hits", func(s guard.Stats) bool { return s.SharedHits > keys })

	killed := time.Now()
	db.loads.Store(0)
	server.Kill()
	until("the breaker", func(s guard.Stats) bool { return s.CacheTripped })
	until("stale values and refusals", func(s guard.Stats) bool {
		return s.StaleHits > 500 && s.Failed > 500 && db.loads.Load() > rate
	})
	loads, outage := db.loads.Load(), time.Since(killed)
	t.Logf("in %v without Redis: %d loads, at most %d at once, %d shed", outage, loads, db.peak.Load(), g.Stats().Shed)
	must(t, unless(float64(loads) <= burst+concurrency+rate*outage.Seconds(), "%d loads in %v", loads, outage))
	must(t, unless(db.peak.Load() <= concurrency, "%d loads at once", db.peak.Load()))

	hits := g.Stats().SharedHits
	server.Start()
	until("recovery", func(s guard.Stats) bool { return !s.CacheTripped && s.SharedHits > hits+50 })
}
