package guard

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/bloomd-io/bloomd/guard/internal/task"
)

// Write inserts a row, or makes any other change to it, in the only safe order:
// it adds the key to the filter, runs commit, and invalidates the key. It
// invalidates even if commit fails, since a commit that times out may have happened,
// but then guards keep the old value to serve while the row cannot be loaded.
//
// Where the database picks the key, insert within a transaction, and commit that here.
//
// The error is an [ErrWriteRefused] if commit did not run, commit's own if it
// failed, and an [ErrInvalidation] only if it succeeded.
func (g *Guard[K, V]) Write(ctx context.Context, key K, commit func(context.Context) error) error {
	return g.WriteMany(ctx, []K{key}, commit)
}

// WriteMany is Write for a commit that changes several rows.
func (g *Guard[K, V]) WriteMany(ctx context.Context, keys []K, commit func(context.Context) error) error {
	return g.write(ctx, keys, commit, true)
}

// Update is Write for a commit that inserts no row. It does not use the filter,
// and so works while that is down.
func (g *Guard[K, V]) Update(ctx context.Context, key K, commit func(context.Context) error) error {
	return g.UpdateMany(ctx, []K{key}, commit)
}

// UpdateMany is Update for a commit that changes or deletes several rows.
func (g *Guard[K, V]) UpdateMany(ctx context.Context, keys []K, commit func(context.Context) error) error {
	return g.write(ctx, keys, commit, false)
}

// Delete is Update for a commit that deletes the row. The key stays in the
// filter until the next rebuild.
func (g *Guard[K, V]) Delete(ctx context.Context, key K, commit func(context.Context) error) error {
	return g.Update(ctx, key, commit)
}

func (g *Guard[K, V]) write(ctx context.Context, keys []K, commit func(context.Context) error, inserts bool) (err error) {
	if slices.ContainsFunc(keys, func(key K) bool { return !g.isValid(key) }) {
		return ErrInvalidKey // its row could never be read
	}
	if !g.tasks.Enter() {
		return ErrClosed
	}
	defer g.tasks.Leave()
	names, ran := g.names(keys), false
	defer func() { // also after a panic
		if !ran {
			return
		}
		// An ErrInvalidation says that the change was saved: to the caller, and
		// from a commit that is another guard's write.
		failed := err != nil && !errors.Is(err, ErrInvalidation)
		if failure := g.invalidate(ctx, names, change{inserts, failed}); err == nil {
			err = failure
		}
	}()
	run := func(ctx context.Context) error {
		ran = true
		return commit(ctx)
	}
	if g.filter == nil || !inserts {
		return run(ctx)
	}
	return g.filter.Cover(ctx, names, run)
}

// Invalidate makes all guards forget keys whose rows have changed, and stops
// loads in progress from caching what they read. It also adds the keys to the
// filter, so it suits changes that are learnt of afterwards, as from a change
// feed. It runs to its end even if ctx is cancelled.
func (g *Guard[K, V]) Invalidate(ctx context.Context, keys ...K) error {
	if !g.tasks.Enter() {
		return ErrClosed
	}
	defer g.tasks.Leave()
	return g.invalidate(ctx, g.names(keys), change{inserts: true})
}

// InvalidateAll makes all guards forget every key, after a change to more rows
// than can be named. The filter is not used until it has been rebuilt, which
// starts at once and may find any number of keys.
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
		g.missFilter()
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

// invalidate tells the filter, if rows may be new, and Redis of a change, each
// whether or not the other listens. What fails goes to a backlog.
func (g *Guard[K, V]) invalidate(ctx context.Context, names []string, c change) error {
	if len(names) == 0 {
		return nil
	}
	// Last, or a lookup could bring the old value back from Redis.
	defer g.forget(c.failed, names...)
	ctx = context.WithoutCancel(ctx)
	var filterErr, cacheErr error
	queued := true
	if g.filter != nil && c.inserts {
		if err := g.filter.Add(ctx, names); err != nil {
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
