package guard

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/bloomd-io/bloomd/guard/internal/filter"
)

const (
	filterCheck = time.Second
	// The waits between rebuilds that fail. They are longer after ErrIncompleteScan, since
	// that comes after a whole scan of the table, and is likely to come again.
	lastFilterWait                    = time.Minute
	firstRefusalWait, lastRefusalWait = 10 * time.Second, time.Hour
)

// Rebuild fills a new filter from [Options.Scan] and swaps it in, which removes the
// keys of deleted rows. Lookups and writes go on meanwhile, on every guard. If it fails,
// as with [ErrIncompleteScan], the old filter stays.
//
// A guard builds a missing filter by itself, so call this at start only to wait for the filter.
func (g *Guard[K, V]) Rebuild(ctx context.Context) error {
	if g.options.Scan == nil {
		return errors.New("guard: Rebuild needs the option Scan")
	}
	if !g.tasks.Enter() {
		return ErrClosed
	}
	defer g.tasks.Leave()
	ctx, cancel := g.tasks.Bind(ctx)
	defer cancel()
	return g.rebuild(ctx, true)
}

func (g *Guard[K, V]) rebuild(ctx context.Context, force bool) error {
	scanned := false
	err := g.rebuilding.Acquire(ctx, 1)
	if err == nil {
		defer g.rebuilding.Release(1)
		err = g.filter.Rebuild(ctx, func(ctx context.Context, draft filter.Draft) (uint64, error) {
			scanned = true
			return g.scan(ctx, draft, force)
		}, force)
	}
	if err != nil {
		g.counters.add(rebuildErrors)
		return fmt.Errorf("guard: rebuilding the filter: %w", err)
	}
	if scanned {
		g.counters.add(rebuilds)
		g.filterReady.Store(true)
	}
	return nil
}

// noteFilterUnusable records that the filter cannot be used. If that is news, it wakes maintainFilter.
func (g *Guard[K, V]) noteFilterUnusable() {
	if g.filterReady.Swap(false) || !g.filterSought.Swap(true) {
		g.wantFilter.Wake()
	}
}

// maintainFilter watches the filter, and rebuilds it when that is due.
func (g *Guard[K, V]) maintainFilter() {
	ctx := g.tasks.Context()
	var backoff time.Duration
	var retryAt instant
	for reachable, foreign := true, false; ; {
		select {
		case <-ctx.Done():
			return
		case <-g.wantFilter:
		case <-time.After(filterCheck):
		}
		state, err := g.filter.State(ctx)
		g.filterReady.Store(state.Trusted)
		if err != nil && reachable && ctx.Err() == nil {
			g.options.Logger.Warn("the filter cannot be used, so every key is let through", "error", err)
		}
		if state.Foreign && !foreign {
			g.options.Logger.Warn("the filter was built for another key type, by an older version or before a failover, and is not used until it is rebuilt")
		}
		if reachable, foreign = err == nil, state.Foreign; !reachable || g.options.Scan == nil {
			continue
		}
		if g.retryRebuild.Swap(false) || state.Trusted && !state.Due() {
			backoff, retryAt = 0, 0
		}
		if !state.Due() || g.now() < retryAt {
			continue
		}
		if err := g.rebuild(ctx, false); err != nil && ctx.Err() == nil {
			backoff = nextBackoff(backoff, err)
			retryAt = g.now() + backoff
			g.options.Logger.Error("the filter could not be built", "error", err, "retry_in", backoff)
		}
	}
}

func nextBackoff(last time.Duration, err error) time.Duration {
	if errors.Is(err, ErrIncompleteScan) {
		return min(max(2*last, firstRefusalWait), lastRefusalWait)
	}
	return min(max(2*last, filterCheck), lastFilterWait)
}
