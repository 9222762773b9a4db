package guard_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"
	"golang.org/x/sync/errgroup"

	"github.com/bloomd-io/bloomd/guard"
)

const (
	clients     = 64
	absentShare = 0.3
	warmUp      = 100_000 // lookups, after each row and each dead link was read once
)

type getter func(ctx context.Context, key int) (string, error)

// BenchmarkZipf looks up rows by a Zipf law, and 30% keys that do not exist.
// These are each new, as in an attack, or follow the same law, as dead links do.
func BenchmarkZipf(b *testing.B) {
	sides := []struct {
		name string
		open func(*testing.B) getter
	}{
		{"guard", func(b *testing.B) getter { return newGuard(b, sharing(b)).Get }},
		{"rueidisaside", func(b *testing.B) getter { return newAside(b, false) }},
		{"guard-local-absences", func(b *testing.B) getter {
			options := sharing(b)
			options.LocalAbsences = true
			return newGuard(b, options).Get
		}},
		{"guard-mirror", newMirrored},
		{"rueidisaside-caching-absences", func(b *testing.B) getter { return newAside(b, true) }},
	}
	for _, absent := range []string{"new", "zipf"} {
		for _, side := range sides {
			b.Run("absent="+absent+"/"+side.name, func(b *testing.B) {
				get := side.open(b)
				mixed := func(random *rand.Rand, zipf *rand.Zipf, _ int) int {
					switch {
					case random.Float64() >= absentShare:
						return int(zipf.Uint64())
					case absent == "new":
						return rows + random.IntN(1<<30)
					}
					return rows + int(zipf.Uint64())
				}
				drive(b, get, 2*rows, func(_ *rand.Rand, _ *rand.Zipf, i int) int { return i })
				drive(b, get, warmUp, mixed)
				const round = 50_000
				queries.Store(0)
				for b.Loop() {
					drive(b, get, round, mixed)
				}
				lookups := float64(b.N * round)
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(lookups/b.Elapsed().Seconds(), "lookups/s")
				b.ReportMetric(float64(queries.Load())/lookups, "queries/lookup")
			})
		}
	}
}

var seed atomic.Uint64

// drive makes lookups from all clients, and checks every answer.
func drive(b *testing.B, get getter, lookups int, pick func(*rand.Rand, *rand.Zipf, int) int) {
	var group errgroup.Group
	for client := range clients {
		random := rand.New(rand.NewPCG(seed.Add(1), 0))
		zipf := rand.NewZipf(random, 1.01, 1, rows-1)
		group.Go(func() error {
			for i := client; i < lookups; i += clients {
				key := pick(random, zipf, i)
				got, err := get(context.Background(), key)
				if key < rows && got != value || key >= rows && !errors.Is(err, guard.ErrNotFound) {
					return errors.Join(fmt.Errorf("key %d gave %q", key, got), err)
				}
			}
			return nil
		})
	}
	check(b, group.Wait())
}

// newAside returns rueidisaside with its client-side cache. It has no notion of
// an absent row, so its loader either fails or returns an empty value to cache.
func newAside(b *testing.B, cacheAbsences bool) getter {
	client, err := rueidisaside.NewClient(rueidisaside.ClientOption{
		ClientOption: rueidis.ClientOption{InitAddress: []string{startRedis(b)}},
	})
	check(b, err)
	b.Cleanup(client.Close)
	return func(ctx context.Context, key int) (string, error) {
		got, err := client.Get(ctx, 5*time.Minute, strconv.Itoa(key), func(ctx context.Context, _ string) (string, error) {
			got, err := load(ctx, key)
			if cacheAbsences {
				err = nil
			}
			return got, err
		})
		if err == nil && got == "" {
			err = guard.ErrNotFound
		}
		return got, err
	}
}
