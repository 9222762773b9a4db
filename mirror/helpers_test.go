package mirror_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
	"github.com/bloomd-io/bloomd/mirror"
)

const key = "f"

func TestMain(m *testing.M) {
	logging.Disable()
	if addr := os.Getenv(childVariable); addr != "" {
		answerLines(addr)
		return
	}
	m.Run()
}

var must = testenv.Must

// A link holds back all of a client's traffic while it is cut.
type link struct {
	isCut atomic.Bool
	delay time.Duration // of each request
}

type linkConn struct {
	net.Conn
	link *link
}

func (l *link) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return linkConn{conn, l}, nil
}

func (l *link) pass() {
	for l.isCut.Load() {
		time.Sleep(time.Millisecond)
	}
}

func (c linkConn) Read(p []byte) (int, error) { defer c.link.pass(); return c.Conn.Read(p) }

func (c linkConn) Write(p []byte) (int, error) {
	time.Sleep(c.link.delay)
	c.link.pass()
	return c.Conn.Write(p)
}

// A subject is a mirror with a link of its own.
type subject struct {
	*mirror.Mirror
	link
	t *testing.T
}

func connect(t testing.TB, options redis.Options) *redis.Client {
	client := redis.NewClient(&options)
	t.Cleanup(func() { client.Close() })
	return client
}

func open(t *testing.T, addr string) *subject {
	t.Helper()
	s := &subject{t: t}
	return s.open(connect(t, redis.Options{Addr: addr, Dialer: s.dial}), key)
}

func openInCluster(t *testing.T, nodes []*harness.Node, key string) *subject {
	t.Helper()
	s := &subject{t: t}
	options := &redis.ClusterOptions{Dialer: s.dial}
	for _, node := range nodes {
		options.Addrs = append(options.Addrs, node.Addr())
	}
	client := redis.NewClusterClient(options)
	t.Cleanup(func() { client.Close() })
	return s.open(client, key)
}

func (s *subject) open(client redis.UniversalClient, key string) *subject {
	s.t.Helper()
	var err error
	s.Mirror, err = mirror.Open(s.t.Context(), client, key)
	must(s.t, err)
	s.t.Cleanup(func() { s.isCut.Store(false); s.Close() })
	s.awaitLease()
	return s
}

func (s *subject) awaitLease() {
	s.t.Helper()
	harness.Eventually(s.t, func() error {
		if stats := s.Stats(); !stats.Leased {
			return fmt.Errorf("no lease: %+v", stats)
		}
		return nil
	})
}

// cut cuts the link while the mirror holds a lease.
func (s *subject) cut() {
	s.t.Helper()
	s.awaitLease()
	s.isCut.Store(true)
}

// neverDenies fails if the mirror would answer no by itself, and reports whether it would answer.
func (s *subject) neverDenies(items ...string) (leased bool) {
	s.t.Helper()
	view, leased := s.View()
	if leased {
		if i := slices.IndexFunc(items, func(item string) bool { return !view.ContainsString(item) }); i >= 0 {
			s.t.Errorf("the mirror denies %q", items[i])
		}
	}
	return leased
}

// holds heals the link, and checks that the copy has the items.
func (s *subject) holds(items ...string) {
	s.t.Helper()
	s.neverDenies(items...)
	s.isCut.Store(false)
	for checked := false; !checked; checked = s.neverDenies(items...) { // the lease may lapse in between
		s.awaitLease()
	}
}

// keepAdding adds items, and looks each up in the mirrors once it is acknowledged. progress waits for more of that.
func keepAdding(t *testing.T, client redis.UniversalClient, key string, mirrors ...*subject) (progress func()) {
	var acknowledged atomic.Int64
	var writers sync.WaitGroup
	for range 2 { // with the same items, so that some adds answer "seen"
		writers.Go(func() {
			for i := 0; t.Context().Err() == nil && !t.Failed(); time.Sleep(time.Millisecond) {
				if item := "kept" + strconv.Itoa(i); client.BFAdd(t.Context(), key, item).Err() == nil {
					for _, m := range mirrors {
						m.neverDenies(item)
					}
					acknowledged.Add(1)
					i++
				}
			}
		})
	}
	t.Cleanup(writers.Wait)
	return func() {
		t.Helper()
		goal := acknowledged.Load() + 20
		harness.Eventually(t, func() error {
			if acknowledged.Load() < goal && !t.Failed() {
				return fmt.Errorf("only %d adds", acknowledged.Load())
			}
			return nil
		})
	}
}
