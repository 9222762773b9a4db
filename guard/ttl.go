package guard

import (
	"cmp"
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/bloomd-io/bloomd/guard/internal/shared"
)

type ttlKey struct{}

// SetTTL sets the TTL of whatever the current load returns, whether rows or [ErrNotFound].
// Call it from a [Loader] or from [Options.LoadMany], with the context that it was given.
// Zero leaves the TTL to the options, and a negative ttl keeps the result out of the cache.
func SetTTL(ctx context.Context, ttl time.Duration) {
	if chosen, ok := ctx.Value(ttlKey{}).(*atomic.Int64); ok {
		chosen.Store(int64(ttl))
	}
}

// withTTL returns a context for a loader, and a function that tells what it gave SetTTL.
func withTTL(ctx context.Context) (context.Context, func() time.Duration) {
	chosen := new(atomic.Int64)
	return context.WithValue(ctx, ttlKey{}, chosen), func() time.Duration { return time.Duration(chosen.Load()) }
}

// A hot or pinned value is refreshed in the last 1/refreshShare of its TTL.
const refreshShare = 5

// lifetime returns the deadlines of a row, or of an absence. A ttl of 0 selects the default.
func (g *Guard[K, V]) lifetime(found bool, ttl time.Duration) shared.Lifetime {
	if ttl < 0 {
		return shared.Lifetime{}
	}
	if ttl = min(ttl, maxDuration); !found {
		fresh := g.jittered(cmp.Or(ttl, g.options.AbsentTTL))
		return shared.Lifetime{Due: fresh, Fresh: fresh, Stale: fresh}
	}
	ttl = cmp.Or(ttl, g.options.TTL)
	fresh, staleFor := g.jittered(ttl), g.options.StaleFor
	if ttl < g.options.TTL {
		staleFor = time.Duration(float64(staleFor) * float64(ttl) / float64(g.options.TTL))
	}
	return shared.Lifetime{Due: fresh - ttl/refreshShare, Fresh: fresh, Stale: fresh + staleFor}
}

// jittered shortens a TTL at random. It never lengthens one, so the option stays an upper bound.
func (g *Guard[K, V]) jittered(ttl time.Duration) time.Duration {
	return ttl - time.Duration(float64(ttl)*g.options.Jitter*rand.Float64())
}
