package guard_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/guard"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

// The database has the keys 0 to rows-1. It answers in no time, which favours
// whichever side asks it more often.
const rows = 20_000

var (
	value   = strings.Repeat("v", 100)
	queries atomic.Int64
)

func load(_ context.Context, key int) (string, error) {
	queries.Add(1)
	if key >= rows {
		return "", guard.ErrNotFound
	}
	return value, nil
}

func scan(_ context.Context, add func(int) error) error {
	for key := range rows {
		if err := add(key); err != nil {
			return err
		}
	}
	return nil
}

func firstKeys(n int) []int {
	keys := make([]int, n)
	for i := range keys {
		keys[i] = i
	}
	return keys
}

func check(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func newGuard(b *testing.B, options guard.Options[int, string]) *guard.Guard[int, string] {
	options.Limit.Rate = guard.Off
	g, err := guard.New(load, options)
	check(b, err)
	b.Cleanup(func() { check(b, g.Close()) })
	if options.Scan != nil {
		check(b, g.Rebuild(b.Context()))
	}
	return g
}

func startRedis(b *testing.B) string {
	server := harness.NewProgram(b, testenv.Program(b, "redis-server"), "--bind", "127.0.0.1", "--save", "")
	server.Start()
	return server.Addr()
}

// sharing returns the options of a guard on a new Redis and a new bloomd.
func sharing(b *testing.B) guard.Options[int, string] {
	connect := func(addr string) *redis.Client {
		client := redis.NewClient(&redis.Options{Addr: addr})
		b.Cleanup(func() { check(b, client.Close()) })
		return client
	}
	return guard.Options[int, string]{
		Name: "bench", Scan: scan, Cache: connect(startRedis(b)),
		Filter: guard.Filter{Client: connect(harness.Start(b).Addr()), Capacity: rows, Grace: 100 * time.Millisecond},
	}
}
