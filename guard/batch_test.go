package guard_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/guard"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

func startClusterOfOne(t *testing.T) *harness.Server {
	return harness.StartRedisCluster(t, 1, harness.StartRedis)[0]
}

func TestEveryKeyOfABatchIsStoredAndInvalidated(t *testing.T) {
	t.Parallel()
	for name, startServer := range map[string]func(*testing.T) *harness.Server{
		"a plain Redis":         func(t *testing.T) *harness.Server { return startRedis(t) },
		"one without COPY":      func(t *testing.T) *harness.Server { return startRedis(t, "--rename-command", "COPY", "") },
		"a cluster of one node": startClusterOfOne,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, server, keys := newTable(201), startServer(t), span(0, 201)
			admin := server.Connect()
			for _, client := range []redis.UniversalClient{connect(t, server.Addr()), connectRing(t, time.Hour, server.Addr())} {
				admin.Must("FLUSHALL")
				db.loads.Store(0)
				o := onCache(client)
				o.LoadMany, o.ReplicaLag = db.loadMany, time.Hour
				for range 2 {
					wantRows(t, start(t, db, o), keys)
				}
				db.wantLoads(t, 1)

				must(t, start(t, db, o).Invalidate(background, append([]int{0}, keys...)...))
				for _, key := range keys {
					admin.Want("*1\r\n$7\r\nsettles\r\n", "HKEYS", redisKey(key))
					left := admin.Must("TTL", redisKey(key)).Int()
					must(t, unless(left > 3000 && left <= 3600, "the note on key %d lasts for %d s", key, left))
				}
				o.ReplicaLag = guard.Off
				must(t, start(t, db, o).InvalidateAll(background))
				admin.Want("*0\r\n", "KEYS", "guard:test:*")
			}
		})
	}
}

func TestKeyThatRedisRefusesFailsNoOtherOfItsBatch(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string][]string{
		"a key of another type": {"SET", redisKey(5), "text"},
		"a full Redis":          {"CONFIG", "SET", "maxmemory", "1"},
	} {
		t.Run(name, func(t *testing.T) {
			db := newTable(10)
			a, b, redis := pair(t, db, func(o *options) { o.LocalTTL = guard.Off })
			wantRows(t, a, append(span(0, 5), span(6, 10)...))
			redis.Must(spoil...)
			wantRows(t, b, span(0, 10))
			must(t, unless(b.Stats().SharedHits == 9 && b.Stats().CacheErrors == 1, "got %+v", b.Stats()))
		})
	}
}

// go-redis drops a connection to a demoted primary only if the command itself fails with READONLY.
func TestScriptThatFailsForAllItsKeysFailsWithTheirError(t *testing.T) {
	t.Parallel()
	server := startRedis(t)
	client, readOnly := connect(t, server.Addr()), make(chan struct{}, 100)
	client.AddHook(tap(func(cmds []redis.Cmder) {
		if redis.IsReadOnlyError(cmds[0].Err()) {
			readOnly <- struct{}{}
		}
	}))
	server.Connect().Must("REPLICAOF", "127.0.0.1", strconv.Itoa(harness.Port(t)))
	wantRows(t, start(t, newTable(3), onCache(client)), span(0, 3))
	must(t, unless(len(readOnly) > 0, "the client saw no READONLY"))
}
