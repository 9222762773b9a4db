package guard_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"
)

// BenchmarkGetMany reads keys that neither level of the cache holds, and counts
// the round trips to the filter and Redis. The filter's check, once a second, is
// among them.
func BenchmarkGetMany(b *testing.B) {
	for _, size := range []int{10, 100, 1000} {
		b.Run("keys="+strconv.Itoa(size), func(b *testing.B) {
			var trips tripCounter
			options := sharing(b)
			options.Cache.AddHook(&trips)
			options.Filter.Client.AddHook(&trips)
			g, keys := newGuard(b, options), firstKeys(size)
			var counted int64
			for b.Loop() {
				before := trips.Load()
				found, err := g.GetMany(b.Context(), keys)
				counted += trips.Load() - before
				b.StopTimer()
				if err != nil || len(found) != size {
					b.Fatalf("got %d rows and the error %v", len(found), err)
				}
				check(b, g.Invalidate(b.Context(), keys...))
				b.StartTimer()
			}
			b.ReportMetric(float64(counted)/float64(b.N), "trips/op")
		})
	}
}

type tripCounter struct{ atomic.Int64 }

func (c *tripCounter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (c *tripCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		c.Add(1)
		return next(ctx, cmd)
	}
}

func (c *tripCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		c.Add(1)
		return next(ctx, cmds)
	}
}
