package guard_test

import (
	"context"
	"testing"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/bloomd-io/bloomd/guard"
)

const hitKeys = 1 << 12

// BenchmarkLocalHit compares a hit with otter's, in a cache whose entries
// expire as the guard's do and in one that has no clock to read.
func BenchmarkLocalHit(b *testing.B) {
	b.Run("guard", func(b *testing.B) {
		g := newGuard(b, guard.Options[int, string]{})
		ctx := context.Background()
		check(b, g.Preload(ctx, firstKeys(hitKeys)...))
		b.ReportAllocs()
		for i := 0; b.Loop(); i++ {
			if _, err := g.Get(ctx, i%hitKeys); err != nil {
				b.Fatal(err)
			}
		}
	})
	bare := func(expiry otter.ExpiryCalculator[int, string]) func(*testing.B) {
		return func(b *testing.B) {
			cache := otter.Must(&otter.Options[int, string]{MaximumSize: 100_000, ExpiryCalculator: expiry})
			defer cache.StopAllGoroutines()
			for key := range hitKeys {
				cache.Set(key, value)
			}
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				if _, ok := cache.GetIfPresent(i % hitKeys); !ok {
					b.Fatal("a miss")
				}
			}
		}
	}
	b.Run("otter", bare(otter.ExpiryWriting[int, string](5*time.Minute)))
	b.Run("otter-without-expiry", bare(nil))
}
