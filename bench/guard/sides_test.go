package guard_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"

	"github.com/bloomd-io/bloomd/guard"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

type getter func(ctx context.Context, key int) (string, error)

// A side is one of the caches that are compared.
type side struct {
	name string
	open func(*testing.B) getter
}

var (
	plainGuard    = side{"guard", func(b *testing.B) getter { return newGuard(b, sharing(b)).Get }}
	localAbsences = side{"guard-local-absences", func(b *testing.B) getter {
		options := sharing(b)
		options.LocalAbsences = true
		return newGuard(b, options).Get
	}}
	mirrored          = side{"guard-mirror", newMirrored}
	aside             = side{"rueidisaside", func(b *testing.B) getter { return newAside(b, false) }}
	asideWithAbsences = side{"rueidisaside-caching-absences", func(b *testing.B) getter { return newAside(b, true) }}
)

// newMirrored returns a guard once its mirror answers in the server's place.
func newMirrored(b *testing.B) getter {
	var trips tripCounter
	options := sharing(b)
	options.Filter.Mirror = true
	options.Filter.Client.AddHook(&trips)
	g, key := newGuard(b, options), rows
	harness.Eventually(b, func() error {
		key++
		tripsBefore, filteredBefore := trips.Load(), g.Stats().Filtered
		_, err := g.Get(b.Context(), key)
		if g.Stats().Filtered > filteredBefore && trips.Load() == tripsBefore {
			return nil
		}
		return errors.Join(errors.New("the mirror does not answer"), err)
	})
	return g.Get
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
