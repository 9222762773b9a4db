package guard_test

import (
	"context"
	"errors"
	"maps"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bloomd-io/bloomd/guard"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// mugs returns a guard in front of the one row "blue-mug", whose queries spell keys as fold does.
func mugs(t *testing.T, o guard.Options[string, int], fold func(string) string, loads *atomic.Int64) *guard.Guard[string, int] {
	o.KeyString = strings.ToLower
	o.LoadMany = func(_ context.Context, keys []string) (map[string]int, error) {
		loads.Add(1)
		time.Sleep(time.Millisecond)
		for _, key := range keys {
			if fold(key) == "blue-mug" {
				return map[string]int{"blue-mug": 1250}, nil
			}
		}
		return nil, nil
	}
	return open(t, func(ctx context.Context, key string) (int, error) {
		rows, err := o.LoadMany(ctx, []string{key})
		if len(rows) == 0 {
			return 0, guard.ErrNotFound
		}
		return rows["blue-mug"], err
	}, o)
}

func wantMugs(t *testing.T, g *guard.Guard[string, int], want map[string]int, keys ...string) {
	t.Helper()
	rows, err := g.GetMany(background, keys)
	must(t, errors.Join(err, unless(maps.Equal(rows, want), "GetMany(%q) = %v, want %v", keys, rows, want)))
}

func TestLoadManyMaySpellAKeyItsOwnWay(t *testing.T) {
	g := mugs(t, guard.Options[string, int]{}, strings.ToLower, new(atomic.Int64))
	wantMugs(t, g, map[string]int{"Blue-Mug": 1250}, "Blue-Mug", "Red-Mug")
}

func TestAbsenceOfOneSpellingDoesNotHideAnother(t *testing.T) {
	t.Parallel()
	server, loads := startRedis(t), new(atomic.Int64)
	one := func() *guard.Guard[string, int] {
		return mugs(t, guard.Options[string, int]{Name: "test", Cache: connect(t, server.Addr()), Timeout: harness.Patience}, strings.Clone, loads)
	}
	a, b := one(), one()
	wantMugs(t, a, nil, "Blue-Mug", "Red-Mug")
	wantMugs(t, b, nil, "Blue-Mug", "Red-Mug")
	must(t, unless(loads.Load() == 1, "absences are not shared: %d loads", loads.Load()))
	wantMugs(t, b, map[string]int{"blue-mug": 1250}, "blue-mug")
	wantMugs(t, a, map[string]int{"blue-mug": 1250}, "blue-mug")
}

func TestLookupDoesNotTakeTheAbsenceOfAnotherSpellingsLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := mugs(t, guard.Options[string, int]{}, strings.Clone, new(atomic.Int64))
		wantMugs(t, g, map[string]int{"blue-mug": 1250}, "Blue-Mug", "blue-mug")
	})
}
