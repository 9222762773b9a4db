package guard_test

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/bloomd-io/bloomd/guard"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/server"
)

var onRedisBloom = flag.Bool("redisbloom", false, "put the shared filter on the server of BLOOMD_TEST_REDISBLOOM, in place of bloomd")

func TestMain(m *testing.M) {
	logging.Disable()
	os.Exit(m.Run())
}

var startRedis = harness.StartRedis

// startFilterServer returns the address of a bloomd, or with -redisbloom of a RedisBloom.
func startFilterServer(t *testing.T) string {
	t.Helper()
	if *onRedisBloom {
		return harness.StartRedisBloom(t).Addr()
	}
	s, err := server.Start(server.Config{Addr: "127.0.0.1:0", InMemory: true, Logger: silent})
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s.Addr()
}

func closing[C io.Closer](t *testing.T, client C) C {
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// connect returns a client that gives up on a dead server at once.
func connect(t *testing.T, addr string) *redis.Client {
	return closing(t, redis.NewClient(&redis.Options{Addr: addr, DialerRetries: 1, MinRetryBackoff: -1, MaxRetryBackoff: -1}))
}

// patient returns options that no slow machine makes time out or shed.
func patient() options {
	return options{
		Name: "test", Timeout: harness.Patience, LocalTTL: time.Hour, ReplicaLag: guard.Off,
		Limit:   guard.Limit{Rate: guard.Off, MaxWait: harness.Patience, Timeout: harness.Patience},
		Breaker: guard.Breaker{Cooldown: 50 * time.Millisecond},
	}
}

func onCache(cache redis.UniversalClient) options {
	o := patient()
	o.Cache = cache
	return o
}

// settle returns once g has subscribed, which it has when it serves key locally
// and hears of its invalidation by another guard.
func settle(t *testing.T, g, other *subject) {
	t.Helper()
	const key = 0
	harness.Eventually(t, func() error {
		if _, err := g.Get(background, key); err != nil {
			return err
		}
		entries := g.Stats().LocalEntries
		if err := other.Invalidate(background, key); err != nil {
			return err
		}
		time.Sleep(20 * time.Millisecond)
		return unless(g.Stats().LocalEntries < entries, "the invalidation did not arrive")
	})
}

// payload returns what a Redis holds for a key, whatever its format.
func payload(redis *harness.Session, key int) string {
	return redis.Must("HGET", redisKey(key), payloadField(redis, key)).Text()
}

func payloadField(redis *harness.Session, key int) string {
	for _, field := range redis.Must("HKEYS", redisKey(key)).Elements() {
		if strings.HasPrefix(field.Text(), "payload") {
			return field.Text()
		}
	}
	return ""
}

// A link is a piece of network that can be cut, while its server keeps its data.
type link struct {
	net.Listener
	mu    sync.Mutex
	down  bool
	conns []net.Conn
}

func newLink(t *testing.T, target string) *link {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	l := &link{Listener: listener}
	t.Cleanup(func() {
		_ = l.Close()
		l.cut()
	})
	go func() {
		for {
			client, err := l.Accept()
			if err != nil {
				return
			}
			l.relay(client, target)
		}
	}()
	return l
}

func (l *link) relay(client net.Conn, target string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.down {
		_ = client.Close()
		return
	}
	server, err := net.Dial("tcp", target)
	if err != nil {
		_ = client.Close()
		return
	}
	l.conns = append(l.conns, client, server)
	pump := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go pump(client, server)
	go pump(server, client)
}

func (l *link) addr() string { return l.Addr().String() }

func (l *link) cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.down = true
	for _, conn := range l.conns {
		_ = conn.Close()
	}
	l.conns = nil
}

func (l *link) heal() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.down = false
}

// A tap sees each of a client's pipelines after it has run.
type tap func(cmds []redis.Cmder)

func (tap) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (tap) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (see tap) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		defer see(cmds)
		return next(ctx, cmds)
	}
}

// countTrips counts the client's round trips that name a key of the tests' tables.
func countTrips(client *redis.Client) *atomic.Int64 {
	return countTripsWith(client, func(cmd redis.Cmder) bool {
		return strings.HasPrefix(cmd.Name(), "eval") || cmd.Name() == "bf.mexists" && !strings.HasPrefix(fmt.Sprint(cmd.Args()[len(cmd.Args())-1]), "\x00")
	})
}

func countTripsWith(client *redis.Client, counts func(redis.Cmder) bool) *atomic.Int64 {
	trips := new(atomic.Int64)
	client.AddHook(tap(func(cmds []redis.Cmder) {
		if slices.ContainsFunc(cmds, counts) {
			trips.Add(1)
		}
	}))
	return trips
}
