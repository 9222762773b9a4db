package guard

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/bloomd-io/bloomd/guard/internal/filter"
	"github.com/bloomd-io/bloomd/guard/internal/task"
)

// Invalidate makes all guards forget keys whose rows have changed, and stops
// loads in progress from caching what they read. It also adds the keys to the
// filter. Use it for changes that are already committed, such as those from a
// change feed. It runs to its end even if ctx is cancelled.
func (g *Guard[K, V]) Invalidate(ctx context.Context, keys ...K) error {
	if !g.tasks.Enter() {
		return ErrClosed
	}
	defer g.tasks.Leave()
	return g.invalidate(ctx, g.names(keys), change{inserts: true})
}

// InvalidateAll makes all guards forget every key. Use it after a bulk change.
// The filter is not used until it has been rebuilt. That rebuild starts at once,
// and is accepted even if the table has shrunk.
//
// It waits for [Options.ReplicaLag], and then scans Redis for this Name's keys.
// It runs to its end even if ctx is cancelled. If it fails, call it again.
func (g *Guard[K, V]) InvalidateAll(ctx context.Context) error {
	if !g.tasks.Enter() {
		return ErrClosed
	}
	defer g.tasks.Leave()
	ctx = context.WithoutCancel(ctx)
	var filterErr, cacheErr error
	if g.filter != nil {
		filterErr = errors.Join(g.filter.ForgetRebuilds(ctx), g.filter.Distrust(ctx))
		g.noteFilterUnusable()
	}
	if task.Sleep(g.tasks.Context(), g.options.ReplicaLag) != nil {
		return ErrClosed
	}
	if g.shared != nil {
		cacheErr = g.shared.Clear(ctx)
	}
	g.forgetAll()
	if err := errors.Join(filterErr, cacheErr); err != nil {
		return fmt.Errorf("guard: invalidating all keys: %w", err)
	}
	return nil
}

// A change describes a commit.
type change struct {
	inserts bool // its rows may be new
	failed  bool // it may or may not have happened
}

// invalidate adds keys to the filter, if their rows may be new, and deletes them from Redis.
// It tries each even if the other fails, and leaves what fails to retryBacklogs.
func (g *Guard[K, V]) invalidate(ctx context.Context, names []string, c change) error {
	if len(names) == 0 {
		return nil
	}
	// The local copies go last. Otherwise a lookup could fetch the old value from Redis again.
	defer g.forget(c.failed, names...)
	ctx = context.WithoutCancel(ctx)
	var filterErr, cacheErr error
	queued := true
	if g.filter != nil && c.inserts {
		if err := g.addCommitted(ctx, names); err != nil {
			filterErr, queued = fmt.Errorf("adding to the filter: %w", err), g.unadded.add(names)
		}
	}
	if g.shared != nil {
		if cacheErr = g.shared.Invalidate(ctx, names, c.failed); cacheErr != nil {
			queued = g.undeleted.add(names) && queued
		}
	}
	err := errors.Join(filterErr, cacheErr)
	if err == nil {
		return nil
	}
	g.counters.addMany(invalidationErrors, len(names))
	if !queued {
		return fmt.Errorf("%w, and will not be retried, as %d keys are waiting already: %w", ErrInvalidation, maxBacklog, err)
	}
	return fmt.Errorf("%w, and will be retried: %w", ErrInvalidation, err)
}

// addCommitted adds the keys of rows that exist. It ends the use of a filter that denies
// them and has no room for them, since a retry may not succeed for a long time.
func (g *Guard[K, V]) addCommitted(ctx context.Context, names []string) error {
	err := g.filter.Add(ctx, names)
	if !filter.IsFull(err) {
		return err
	}
	if held, err := g.filter.MayContain(ctx, names); err == nil && slices.Contains(held, false) {
		g.options.Logger.Warn("the filter has no room for a row that exists, and is not used until it is rebuilt")
		_ = g.filter.Distrust(ctx) // retried by maintainFilter
		g.noteFilterUnusable()
	}
	return err
}

// forget drops what this process holds, or is about to hold, for some keys. After
// a commit that failed, their values stay as fallbacks: the database may be down.
func (g *Guard[K, V]) forget(failed bool, names ...string) {
	g.changes.add(names, g.now())
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, name := range names {
		for p := range purposes {
			delete(g.calls, callID{name, p})
		}
		if failed {
			g.local.demote(name)
		} else {
			g.local.drop(name)
			g.database.failures.forget(name)
		}
	}
}

// forgetAll is forget for every key.
func (g *Guard[K, V]) forgetAll() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.retryRebuild.Store(true)
	clear(g.calls)
	g.local.clear()
	g.database.failures.clear()
}
