package guard_test

import (
	"context"
	"strconv"
	"testing"

	"github.com/bloomd-io/bloomd/guard"
)

// BenchmarkWrite times what the guard adds to a commit, and to a change of 1,000 rows.
func BenchmarkWrite(b *testing.B) {
	g, commit := newGuard(b, sharing(b)), func(context.Context) error { return nil }
	for name, keys := range map[string][]int{"keys=1": firstKeys(1), "keys=1000": firstKeys(1000)} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				check(b, g.WriteMany(b.Context(), keys, commit))
			}
		})
	}
}

// BenchmarkInvalidateAll leaves out the wait for ReplicaLag.
func BenchmarkInvalidateAll(b *testing.B) {
	const populate = `for i = 1, ARGV[1] do redis.call('HSET', 'guard:bench:' .. i, 'payload', ARGV[2]) end return 1`
	for _, keys := range []int{50_000, 500_000} {
		b.Run("keys="+strconv.Itoa(keys), func(b *testing.B) {
			options := sharing(b)
			options.ReplicaLag = guard.Off
			g := newGuard(b, options)
			for b.Loop() {
				b.StopTimer()
				check(b, options.Cache.Eval(b.Context(), populate, nil, keys, value).Err())
				b.StartTimer()
				check(b, g.InvalidateAll(b.Context()))
			}
			if left, err := options.Cache.DBSize(b.Context()).Result(); err != nil || left > 0 {
				b.Fatalf("%d keys are left: %v", left, err)
			}
		})
	}
}
