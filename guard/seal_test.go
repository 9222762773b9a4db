package guard_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/guard"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

type info = map[string]map[string]string

// withFakeInfo returns a client whose server seems to answer INFO with what is stored.
func withFakeInfo(t *testing.T, addr string, answer *atomic.Pointer[info]) *redis.Client {
	client := connect(t, addr)
	client.AddHook(tap(func(cmds []redis.Cmder) {
		for _, cmd := range cmds {
			if cmd, ok := cmd.(*redis.InfoCmd); ok {
				cmd.SetVal(*answer.Load())
			}
		}
	}))
	return client
}

func redisInfo(run, replication string) *info {
	return &info{"Server": {"run_id": run}, "Replication": {"master_replid": replication}}
}

// A server other than bloomd may come back without its last adds.
func TestFilterOfARedisBloomThatMayHaveLostAddsDeniesNothing(t *testing.T) {
	t.Parallel()
	for name, after := range map[string]*info{"a restart": redisInfo("b", "1"), "a failover and back": redisInfo("a", "2")} {
		t.Run(name, func(t *testing.T) {
			db, server := newTable(1), new(atomic.Pointer[info])
			server.Store(redisInfo("a", "1"))
			o := filtering(db)
			o.Filter.Client = withFakeInfo(t, startFilterServer(t), server)
			g := start(t, db, o)
			must(t, g.Rebuild(background))
			must(t, filters(g))

			db.set(1, row(1)) // its add was lost
			server.Store(after)
			wantRow(t, g, 1, row(1))
			harness.Eventually(t, func() error { return filters(g) })
		})
	}
}

func TestRealRedisBloomThatFailsOverAndBackDeniesNothing(t *testing.T) {
	t.Parallel()
	db, addrs := newTable(1), []string{harness.StartRedisBloom(t).Addr(), harness.StartRedisBloom(t).Addr()}
	nodes := []*harness.Session{harness.Connect(t, addrs[0]), harness.Connect(t, addrs[1])}
	follow := func(replica, primary int) {
		nodes[primary].Must("CONFIG", "SET", "repl-diskless-sync-delay", "0")
		nodes[replica].Must(append([]string{"REPLICAOF"}, strings.Split(addrs[primary], ":")...)...)
		harness.Eventually(t, func() error {
			return unless(strings.Contains(nodes[replica].Must("INFO", "replication").Text(), "master_link_status:up"), "the replica is not in step")
		})
	}
	follow(1, 0)
	build(t, db, onFilter(t, db, addrs[0]))
	nodes[0].Must("WAIT", "1", "0")
	g := reader(t, db, addrs[0])
	must(t, filters(g))

	nodes[1].Must("REPLICAOF", "NO", "ONE")
	must(t, g.Write(background, 1, db.setting(1, row(1))))
	follow(0, 1)
	nodes[0].Must("REPLICAOF", "NO", "ONE")
	nodes[0].Want(":0\r\n", "BF.EXISTS", liveFilter, "1")
	wantRow(t, g, 1, row(1))
}

func TestFilterOnAServerWithNoIDDeniesNothing(t *testing.T) {
	t.Parallel()
	db, server := newTable(1), new(atomic.Pointer[info])
	server.Store(&info{"Server": {"redis_version": "7.2.0"}})
	var log logBuffer
	o := filtering(db)
	o.Filter.Client, o.Logger = withFakeInfo(t, startFilterServer(t), server), log.logger()
	g := start(t, db, o)
	wantText(t, g.Rebuild(background), "neither run_id nor master_replid")
	db.set(1, row(1))
	wantRows(t, g, span(0, 2))
	harness.Eventually(t, func() error { return log.holds("neither run_id nor master_replid") })
}

// keyed returns a guard whose keys, of another type, stand for the table's.
func keyed[K comparable](t *testing.T, db *table, addr string, keyOf func(int) K, keyString func(K) string) *guard.Guard[K, string] {
	o := onFilter(t, db, addr)
	return open(t, func(ctx context.Context, key K) (string, error) {
		for id := range 100 {
			if keyOf(id) == key {
				return db.load(ctx, id)
			}
		}
		return "", guard.ErrNotFound
	}, guard.Options[K, string]{
		Name: o.Name, Timeout: o.Timeout, Filter: o.Filter, KeyString: keyString,
		Scan: func(ctx context.Context, add func(K) error) error {
			return db.scan(ctx, func(id int) error { return add(keyOf(id)) })
		},
	})
}

func keepsApart[K comparable](keyOf func(int) K, keyString func(K) string) func(*testing.T) {
	return func(t *testing.T) {
		t.Parallel()
		db, addr := newTable(50), startFilterServer(t)
		first := start(t, db, onFilter(t, db, addr))
		must(t, first.Rebuild(background))
		second := keyed(t, db, addr, keyOf, keyString)
		both := func(keys []int) {
			for _, key := range keys {
				value, err := second.Get(background, keyOf(key))
				must(t, errors.Join(err, unless(value == row(key), "got %q", value), serves(first, key, row(key))))
			}
		}
		both(span(0, 25))
		harness.Eventually(t, func() error { return unless(second.Stats().FilterReady, "the second type has no filter") })
		both(span(25, 50))
		// The first may take the filter back only after a pause.
		must(t, unless(harness.Connect(t, addr).Must("PTTL", "guard:{test}:pause").Int() > 0, "the two scan by turns without end"))
	}
}

func TestGuardsWithDifferentKeyTypesDoNotShareAFilter(t *testing.T) {
	t.Parallel()
	type pair struct{ Tenant, ID int }
	t.Run("string", keepsApart(func(id int) string { return fmt.Sprint("user-", id) }, nil))
	t.Run("struct", keepsApart(func(id int) pair { return pair{1, id} }, nil))
	t.Run("KeyString", keepsApart(func(id int) int { return id }, func(id int) string { return "#" + strconv.Itoa(id) }))
}
