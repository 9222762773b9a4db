package guard_test

import (
	"math/rand/v2"
	"testing"
	"time"
)

func newMirrored(b *testing.B) getter {
	options := sharing(b)
	options.Filter.Mirror = true
	g := newGuard(b, options)
	time.Sleep(2 * time.Second) // the mirror looks for a new filter once a second
	return g.Get
}

// BenchmarkAbsentFlood looks up only keys that do not exist, each of them new.
func BenchmarkAbsentFlood(b *testing.B) {
	for _, side := range []struct {
		name string
		open func(*testing.B) getter
	}{
		{"guard-mirror", newMirrored},
		{"guard", func(b *testing.B) getter { return newGuard(b, sharing(b)).Get }},
		{"rueidisaside-caching-absences", func(b *testing.B) getter { return newAside(b, true) }},
	} {
		b.Run(side.name, func(b *testing.B) {
			const round = 50_000
			get := side.open(b)
			for b.Loop() {
				drive(b, get, round, func(random *rand.Rand, _ *rand.Zipf, _ int) int { return rows + random.IntN(1<<30) })
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(b.N*round)/b.Elapsed().Seconds(), "lookups/s")
		})
	}
}
