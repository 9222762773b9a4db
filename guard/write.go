package guard

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Write inserts, updates or deletes a row in the only safe order: it adds the
// key to the filter, runs commit, and invalidates the key. It invalidates even
// if commit fails, since a commit that times out may have happened.
//
// Where the database picks the key, insert within a transaction, and commit that here.
//
// The error is commit's, or an [ErrWriteRefused] if commit did not run, or an
// [ErrInvalidation].
func (g *Guard[K, V]) Write(ctx context.Context, key K, commit func(context.Context) error) error {
	return g.WriteMany(ctx, []K{key}, commit)
}

// WriteMany is Write for a commit that changes several rows.
func (g *Guard[K, V]) WriteMany(ctx context.Context, keys []K, commit func(context.Context) error) (err error) {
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
		if failure := g.invalidate(ctx, names); failure != nil {
			err = errors.Join(err, failure)
		}
	}()
	run := func(ctx context.Context) error {
		ran = true
		return commit(ctx)
	}
	if g.filter == nil {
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
	return g.invalidate(ctx, g.names(keys))
}

func (g *Guard[K, V]) names(keys []K) []string {
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = g.name(key)
	}
	return names
}

func (g *Guard[K, V]) invalidate(ctx context.Context, names []string) error {
	if len(names) == 0 {
		return nil
	}
	// Last, or a lookup could bring the old value back from Redis.
	defer g.forget(names...)
	err := g.announce(context.WithoutCancel(ctx), names)
	if err == nil {
		return nil
	}
	g.counters.addMany(invalidationErrors, len(names))
	if !g.backlog.add(names) {
		return fmt.Errorf("%w, and will not be retried, as %d keys are waiting already: %w", ErrInvalidation, maxBacklog, err)
	}
	return fmt.Errorf("%w, and will be retried: %w", ErrInvalidation, err)
}

// announce tells the filter and Redis of a change, each whether or not the other listens.
func (g *Guard[K, V]) announce(ctx context.Context, names []string) error {
	var filterErr, cacheErr error
	if g.filter != nil {
		if err := g.filter.Add(ctx, names); err != nil {
			filterErr = fmt.Errorf("adding to the filter: %w", err)
		}
	}
	if g.shared != nil {
		cacheErr = g.shared.Invalidate(ctx, names)
	}
	return errors.Join(filterErr, cacheErr)
}

const (
	maxBacklog  = 100_000
	retryPeriod = 200 * time.Millisecond
	retryBatch  = 1000
)

// retryBacklog announces the backlog until it is empty or that fails again.
func (g *Guard[K, V]) retryBacklog(ctx context.Context) {
	for {
		batch := g.backlog.some()
		if len(batch) == 0 || g.announce(ctx, slices.Collect(maps.Keys(batch))) != nil {
			return
		}
		g.backlog.remove(batch)
	}
}

// backlog holds the keys whose invalidation failed. For these, this process
// believes neither the filter nor Redis.
type backlog struct {
	size atomic.Int64

	mu       sync.Mutex
	failures uint64
	keys     map[string]uint64 // to the number of its last failure
}

func (b *backlog) holds(name string) bool {
	if b.size.Load() == 0 {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.keys[name] != 0
}

// add reports whether there was room for all names.
func (b *backlog) add(names []string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.keys == nil {
		b.keys = map[string]uint64{}
	}
	b.failures++
	all := true
	for _, name := range names {
		if len(b.keys) < maxBacklog || b.keys[name] != 0 {
			b.keys[name] = b.failures
		} else {
			all = false
		}
	}
	b.size.Store(int64(len(b.keys)))
	return all
}

func (b *backlog) some() map[string]uint64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	batch := map[string]uint64{}
	for name, failure := range b.keys {
		if batch[name] = failure; len(batch) == retryBatch {
			break
		}
	}
	return batch
}

// remove keeps the keys that were written, and failed, again during the retry.
func (b *backlog) remove(batch map[string]uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for name, failure := range batch {
		if b.keys[name] == failure {
			delete(b.keys, name)
		}
	}
	b.size.Store(int64(len(b.keys)))
}
