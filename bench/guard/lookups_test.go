package guard_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/bloomd-io/bloomd/guard"
)

const (
	clients     = 64
	absentShare = 0.3
	warmUp      = 100_000 // lookups, after each row and each dead link was read once
)

// BenchmarkZipf looks up rows by a Zipf law, and 30% keys that do not exist.
// These are each new, as in an attack, or follow the same law, as dead links do.
func BenchmarkZipf(b *testing.B) {
	for _, absent := range []string{"new", "zipf"} {
		for _, side := range []side{plainGuard, localAbsences, mirrored, aside, asideWithAbsences} {
			b.Run("absent="+absent+"/"+side.name, func(b *testing.B) {
				get := side.open(b)
				mixed := func(random *rand.Rand, zipf *rand.Zipf, _ int) int {
					switch {
					case random.Float64() >= absentShare:
						return int(zipf.Uint64())
					case absent == "new":
						return newAbsentKey(random)
					}
					return rows + int(zipf.Uint64())
				}
				drive(b, get, 2*rows, func(_ *rand.Rand, _ *rand.Zipf, i int) int { return i })
				drive(b, get, warmUp, mixed)
				measure(b, get, mixed)
			})
		}
	}
}

// BenchmarkAbsentFlood looks up only keys that do not exist, each of them new.
func BenchmarkAbsentFlood(b *testing.B) {
	for _, side := range []side{plainGuard, mirrored, asideWithAbsences} {
		b.Run(side.name, func(b *testing.B) {
			measure(b, side.open(b), func(random *rand.Rand, _ *rand.Zipf, _ int) int { return newAbsentKey(random) })
		})
	}
}

func newAbsentKey(random *rand.Rand) int { return rows + random.IntN(1<<30) }

// A picker chooses the key of the i-th lookup.
type picker func(random *rand.Rand, zipf *rand.Zipf, i int) int

func measure(b *testing.B, get getter, pick picker) {
	const round = 50_000
	queries.Store(0)
	for b.Loop() {
		drive(b, get, round, pick)
	}
	lookups := float64(b.N * round)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(lookups/b.Elapsed().Seconds(), "lookups/s")
	b.ReportMetric(float64(queries.Load())/lookups, "queries/lookup")
}

var seed atomic.Uint64

// drive makes lookups from all clients, and checks every answer.
func drive(b *testing.B, get getter, lookups int, pick picker) {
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
