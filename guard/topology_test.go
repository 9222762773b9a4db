package guard_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/guard"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

// shareCache checks what two guards must do on any kind of Redis.
func shareCache(t *testing.T, connect func() redis.UniversalClient) (db *table, a, b *subject) {
	t.Helper()
	db = newTable(200)
	filter := startFilterServer(t)
	one := func() *subject {
		o := onFilter(t, db, filter)
		o.Cache = connect()
		return start(t, db, o)
	}
	a, b = one(), one()
	must(t, a.Rebuild(background))
	settle(t, a, b)
	settle(t, b, a)

	db.loads.Store(0)
	wantRows(t, a, span(1, 100))
	wantRows(t, b, span(1, 100))
	db.wantLoads(t, 1)
	must(t, filters(b))

	db.onLoad(takes(20 * time.Millisecond))
	must(t, errors.Join(together(100, func(i int) error { return serves([]*subject{a, b}[i%2], 100, row(100)) })...))
	db.wantLoads(t, 2)
	db.onLoad(nil)

	for key := 1; key < 20; key++ {
		must(t, a.Write(background, key, db.setting(key, "new")))
		wantRow(t, a, key, "new")
		harness.Eventually(t, func() error { return serves(b, key, "new") })
	}
	db.loads.Store(0)
	raceSlowLoad(t, db, 101, a, b)
	must(t, unless(a.Stats().CacheErrors+b.Stats().CacheErrors == 0, "got %+v and %+v", a.Stats(), b.Stats()))

	// Only Redis can tell b of this lag. If b reads too late, it reads the new row.
	o := onCache(connect())
	o.ReplicaLag = 500 * time.Millisecond
	lagging := start(t, db, o)
	time.AfterFunc(o.ReplicaLag/2, func() { db.set(150, "replicated") })
	must(t, lagging.Invalidate(background, 150))
	_, err := b.Get(background, 150)
	must(t, err)
	harness.Eventually(t, func() error { return serves(b, 150, "replicated") })

	for key := range 100 {
		db.set(key, "changed in bulk")
	}
	must(t, a.InvalidateAll(background))
	for key := range 100 {
		wantRow(t, a, key, "changed in bulk")
		harness.Eventually(t, func() error { return serves(b, key, "changed in bulk") })
		db.set(key, row(key))
	}
	must(t, b.Invalidate(background, span(0, 100)...))
	wantRows(t, b, span(0, 100))
	return db, a, b
}

func TestSingleRedis(t *testing.T) {
	t.Parallel()
	server := startRedis(t)
	for _, protocol := range []int{2, 3} {
		server.Connect().Must("FLUSHALL")
		shareCache(t, func() redis.UniversalClient {
			return closing(t, redis.NewClient(&redis.Options{Addr: server.Addr(), Protocol: protocol}))
		})
	}
}

func TestRing(t *testing.T) {
	t.Parallel()
	nodes := []*harness.Server{startRedis(t), startRedis(t), startRedis(t)}
	shareCache(t, func() redis.UniversalClient {
		return connectRing(t, time.Hour, nodes[0].Addr(), nodes[1].Addr(), nodes[2].Addr())
	})
	wantSpread(t, nodes)
}

func wantSpread(t *testing.T, nodes []*harness.Server) {
	t.Helper()
	for _, node := range nodes {
		must(t, unless(node.Connect().Must("DBSIZE").Int() > 5, "a node holds few keys"))
	}
}

func TestCluster(t *testing.T) {
	t.Parallel()
	nodes := harness.StartRedisCluster(t, 3, harness.StartRedis)
	for _, node := range nodes {
		defer restrict(t, node.Addr(), docBlocks(t, "acl")[1]+" +cluster|slots +cluster|shards")()
	}
	cluster := func() redis.UniversalClient {
		return closing(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{nodes[0].Addr()}, Username: restrictedName, Password: restrictedPassword}))
	}
	db, _, _ := shareCache(t, cluster)
	wantSpread(t, nodes)

	wrapped := start(t, db, onCache(struct{ redis.UniversalClient }{cluster()}))
	wantText(t, wrapped.InvalidateAll(background), "hides a Redis Cluster")
}

func TestACacheOnAClusterLeavesASilentMaster(t *testing.T) {
	t.Parallel()
	for name, use := range map[string]func(g *subject, key int) error{
		"writes": func(g *subject, key int) error { return g.Invalidate(background, key) },
		"lookups": func(g *subject, key int) error {
			before := g.Stats().CacheErrors
			_, _ = g.Get(background, key)
			return unless(g.Stats().CacheErrors == before, "Redis does not answer")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var master atomic.Pointer[harness.Server]
			master.Store(startRedis(t))
			o := onCache(closing(t, redis.NewClusterClient(&redis.ClusterOptions{
				ReadTimeout: time.Second, MaxRedirects: -1, ClusterStateReloadInterval: time.Hour,
				ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
					return []redis.ClusterSlot{{End: 16383, Nodes: []redis.ClusterNode{{Addr: master.Load().Addr()}}}}, nil
				},
			})))
			o.Timeout = 500 * time.Millisecond
			g, key := start(t, newTable(0), o), 0
			works := func() error { key++; return use(g, key) }
			harness.Eventually(t, works)
			master.Swap(startRedis(t)).Pause()
			harness.Eventually(t, works)
		})
	}
}

func TestSentinelThroughAFailover(t *testing.T) {
	t.Parallel()
	primary := startRedis(t, "--repl-diskless-sync-delay", "0")
	replica := startRedis(t, "--replicaof", "127.0.0.1", strconv.Itoa(primary.Port))
	admin := replica.Connect()
	harness.Eventually(t, func() error {
		return unless(strings.Contains(admin.Must("INFO", "replication").Text(), "master_link_status:up"), "the replica is not in step")
	})
	sentinel := harness.NewProgram(t, testenv.Program(t, "redis-server"), "--bind", "127.0.0.1", "--sentinel")
	config := filepath.Join(sentinel.Dir, "sentinel.conf")
	must(t, os.WriteFile(config, fmt.Appendf(nil, "sentinel monitor main 127.0.0.1 %d 1\n", primary.Port), 0o600))
	sentinel.Command = append(sentinel.Command, config)
	sentinel.Start()

	db, a, b := shareCache(t, func() redis.UniversalClient {
		return closing(t, redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{sentinel.Addr()}}))
	})
	wantRow(t, b, 50, row(50))
	watcher := closing(t, redis.NewSentinelClient(&redis.Options{Addr: sentinel.Addr()}))
	harness.Eventually(t, func() error { return watcher.Failover(background, "main").Err() })
	harness.Eventually(t, func() error {
		addr, err := watcher.GetMasterAddrByName(background, "main").Result()
		return errors.Join(err, unless(strings.Join(addr, ":") == replica.Addr(), "the primary is %v", addr))
	})
	primary.Kill()
	if err := a.Write(background, 50, db.setting(50, "new")); err != nil {
		wantIs(t, err, guard.ErrInvalidation)
	}
	harness.Eventually(t, func() error { return serves(b, 50, "new") })
}
