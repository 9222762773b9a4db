package guard

import (
	"sync/atomic"

	"github.com/maypok86/otter/v2"
	"github.com/puzpuzpuz/xsync/v4"
)

// An entry is a row, or its absence. It does not change once others can see it.
type entry[K comparable, V any] struct {
	found   bool
	asOf    instant // it reflects all invalidations that ended before this
	fresh   instant // until when it needs no refresh
	stale   instant // until when it may be served at all
	recheck instant // until when it is served without asking Redis; not after stale
	value   V
	key     K
	name    string
}

// local is the cache in this process. Its entries expire by their own times,
// not otter's, so most hits need no clock. Guard.mu orders its changes.
type local[K comparable, V any] struct {
	// Apart, so that a flood of absent keys evicts no value. A key is in at most one.
	values, absences *otter.Cache[K, *entry[K, V]]

	byName  *xsync.Map[string, *entry[K, V]] // invalidations arrive as names
	doubted atomic.Int64                     // older entries may have missed an invalidation
	drops   atomic.Uint64                    // counts invalidations
}

func newLocal[K comparable, V any](size int) *local[K, V] {
	l := &local[K, V]{byName: xsync.NewMap[string, *entry[K, V]]()}
	options := &otter.Options[K, *entry[K, V]]{
		MaximumSize: size,
		OnAtomicDeletion: func(event otter.DeletionEvent[K, *entry[K, V]]) {
			l.byName.Compute(event.Value.name, func(indexed *entry[K, V], _ bool) (*entry[K, V], xsync.ComputeOp) {
				if indexed == event.Value {
					return nil, xsync.DeleteOp
				}
				return nil, xsync.CancelOp
			})
		},
	}
	l.values, l.absences = otter.Must(options), otter.Must(options)
	return l
}

// get returns the entry of a key, or nil.
func (l *local[K, V]) get(key K) *entry[K, V] {
	e, ok := l.values.GetIfPresent(key)
	if !ok {
		e, _ = l.absences.GetIfPresent(key)
	}
	return e
}

// serves reports whether e, which may be nil, can answer a lookup by itself.
func (l *local[K, V]) serves(e *entry[K, V], now instant) bool {
	return e != nil && now < e.recheck && int64(e.asOf) >= l.doubted.Load()
}

// peek returns the entry of a key without counting as a use of it.
func (l *local[K, V]) peek(key K) *entry[K, V] {
	e, ok := l.values.GetEntryQuietly(key)
	if !ok {
		e, _ = l.absences.GetEntryQuietly(key)
	}
	return e.Value
}

// fallback returns a value that is better than an error, or nil.
func (l *local[K, V]) fallback(key K, now instant) *entry[K, V] {
	if e, ok := l.values.GetEntryQuietly(key); ok && now < e.Value.stale {
		return e.Value
	}
	return nil
}

// put replaces the key's entry. An absence that could never serve only removes its value.
func (l *local[K, V]) put(e *entry[K, V]) {
	// Unequal keys may share a name, as one time in two zones, and drop finds only one of them.
	if old, ok := l.byName.Load(e.name); ok && old.key != e.key {
		l.home(old.found).Invalidate(old.key)
	}
	l.home(!e.found).Invalidate(e.key)
	if e.found || e.recheck > e.asOf {
		l.byName.Store(e.name, e)
		l.home(e.found).Set(e.key, e)
	}
}

func (l *local[K, V]) home(found bool) *otter.Cache[K, *entry[K, V]] {
	if found {
		return l.values
	}
	return l.absences
}

func (l *local[K, V]) drop(name string) {
	l.drops.Add(1)
	if e, ok := l.byName.Load(name); ok {
		l.home(e.found).Invalidate(e.key)
	}
}

// doubt sends all present entries back to Redis, but keeps them as fallbacks.
func (l *local[K, V]) doubt(now instant) { l.doubted.Store(int64(now)) }

func (l *local[K, V]) clear() {
	for _, found := range []bool{true, false} {
		l.home(found).InvalidateAll()
		l.home(found).CleanUp()
	}
}
