package guard

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/bloomd-io/bloomd/guard/internal/filter"
	"github.com/bloomd-io/bloomd/guard/internal/task"
)

const (
	scanBatch      = 1000
	filterCheck    = time.Second
	lastFilterWait = time.Minute // between rebuilds that fail
)

// Rebuild fills a new filter from [Options.Scan] and swaps it in, which sheds
// deleted keys. Lookups and writes go on meanwhile, on every guard. If it fails,
// the old filter stays.
//
// A guard builds a missing filter by itself, so there is no need to call this at start.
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
		err = g.filter.Rebuild(ctx, func(ctx context.Context, add func([]string) error) error {
			scanned = true
			return g.scan(ctx, add)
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

// scan runs the user's scan. It fails if any key may have been left out, even
// where the scan drops add's error or stops quietly on cancellation.
func (g *Guard[K, V]) scan(ctx context.Context, add func([]string) error) error {
	var (
		mu      sync.Mutex // the scan may be parallel
		batch   []string
		failure error
	)
	flush := func() {
		if failure == nil && len(batch) > 0 {
			failure = add(batch)
		}
		if batch = make([]string, 0, scanBatch); failure == nil {
			failure = ctx.Err()
		}
	}
	err := task.Safely(func() error {
		return g.options.Scan(ctx, func(key K) error {
			mu.Lock()
			defer mu.Unlock()
			if batch = append(batch, g.name(key)); len(batch) == scanBatch {
				flush()
			}
			return failure
		})
	})
	if err != nil {
		return err
	}
	mu.Lock()
	defer mu.Unlock()
	flush()
	return failure
}

// missFilter hurries the next check of the filter.
func (g *Guard[K, V]) missFilter() {
	if g.filterReady.Swap(false) || !g.filterSought.Swap(true) {
		select {
		case g.wantFilter <- struct{}{}:
		default:
		}
	}
}

// maintainFilter watches the filter, and rebuilds it when it is missing or old.
func (g *Guard[K, V]) maintainFilter() {
	ctx := g.tasks.Context()
	backoff := filterCheck
	for reachable := true; ; {
		select {
		case <-ctx.Done():
			return
		case <-g.wantFilter:
		case <-time.After(filterCheck):
		}
		state, err := g.filter.State(ctx)
		g.filterReady.Store(state != filter.Incomplete)
		if err != nil && reachable && ctx.Err() == nil {
			g.options.Logger.Warn("the filter does not answer, so every key is let through", "error", err)
		}
		if reachable = err == nil; !reachable || state == filter.Current || g.options.Scan == nil {
			continue
		}
		if err := g.rebuild(ctx, false); err == nil {
			backoff = filterCheck
		} else if ctx.Err() == nil {
			g.options.Logger.Error("the filter could not be built", "error", err, "retry_in", backoff)
			_ = task.Sleep(ctx, backoff) // the select above sees the same end
			backoff = min(2*backoff, lastFilterWait)
		}
	}
}
