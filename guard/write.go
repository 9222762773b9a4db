package guard

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/bloomd-io/bloomd/guard/internal/task"
)

// Write inserts a row, or makes any other change to it. It takes three steps, in the
// only safe order: it adds the key to the filter, runs commit, and invalidates the key.
//
// It invalidates the key even if commit fails, since a commit that timed out may have
// taken effect. Guards then keep the old value, but serve it only if the row cannot be loaded.
//
// If the database generates the key, insert the row in a transaction first, and
// pass a function that commits that transaction.
//
// The error is an [ErrWriteRefused] if the filter kept commit from running, commit's
// own if that failed, and an [ErrInvalidation] only if commit succeeded.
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
		// commit may itself be another guard's Write, whose ErrInvalidation means that the change was saved.
		// The error of a failed commit is kept, since an ErrInvalidation would tell the caller the opposite.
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
