package guard

import (
	"context"
	"errors"
	"slices"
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
