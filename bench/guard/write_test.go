package guard_test

import (
	"context"
	"testing"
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
