package guard

import (
	"math"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"
	"github.com/puzpuzpuz/xsync/v4"

	"github.com/bloomd-io/bloomd/guard/internal/inspect"
)

// An entry is a row, or its absence. It is immutable once it is in the cache.
// A hit waits for it to come from memory, so keep it small, with the fields that a hit reads first.
type entry[K comparable, V any] struct {
	found   bool
	size    uint32  // the bytes that value, key and name refer to
	asOf    instant // it reflects all invalidations that ended before this
	fresh   instant // until when it needs no refresh
	recheck instant // until when it is served without asking Redis; not after stale
	value   V
	key     K
	name    string
	due     instant // from when it is refreshed if it is hot or pinned
	stale   instant // until when it may be served at all
	version uint64  // of a value that Redis cannot hold, or 0: see encode
}

// measure sets the entry's size, given that of its value.
func (e *entry[K, V]) measure(valueSize int) {
	e.size = uint32(min(uint64(max(0, valueSize))+uint64(inspect.Size(&e.key)+len(e.name)), math.MaxUint32))
}

// local is the cache in this process. Its entries expire by their own times,
// not otter's, so most hits need no clock. Guard.mu orders its changes.
type local[K comparable, V any] struct {
	// Two caches, so that a flood of absent keys evicts no value. A key is in at most one.
	values, absences *otter.Cache[K, *entry[K, V]]

	byName  *xsync.Map[string, *entry[K, V]] // invalidations arrive as names
	pinned  *xsync.Map[K, struct{}]
	bytes   atomic.Int64  // of the entries in byName
	doubted atomic.Int64  // entries from before this instant may have missed an invalidation
	drops   atomic.Uint64 // counts invalidations

	entrySize int     // with what otter and byName need for an entry
	nextSweep instant // owned by freeExpired
}

const (
	indexOverhead = 160
	weightUnit    = 16 // bytes; a weight has 32 bits
	absenceShare  = 8  // absences get 1/absenceShare of LocalBytes, in addition to it
)

func newLocal[K comparable, V any](size int, bytes int64) *local[K, V] {
	l := &local[K, V]{
		byName: xsync.NewMap[string, *entry[K, V]](), pinned: xsync.NewMap[K, struct{}](),
		entrySize: int(reflect.TypeFor[entry[K, V]]().Size()) + indexOverhead,
	}
	l.values, l.absences = l.newCache(size, bytes), l.newCache(size, bytes/absenceShare)
	return l
}

// newCache returns a cache of at most size entries and that many bytes. Otter has only one bound,
// a weight, so each entry weighs at least bytes/size. A pinned entry weighs 0, and is never evicted.
func (l *local[K, V]) newCache(size int, bytes int64) *otter.Cache[K, *entry[K, V]] {
	most := max(1, uint64(bytes)/weightUnit)
	least := min(max(1, most/uint64(size)), math.MaxUint32)
	return otter.Must(&otter.Options[K, *entry[K, V]]{
		MaximumWeight: min(most, least*uint64(size)),
		Weigher: func(key K, e *entry[K, V]) uint32 {
			if l.isPinned(key) {
				return 0
			}
			return uint32(max(least, uint64(l.sizeOf(e))/weightUnit))
		},
		OnAtomicDeletion: func(event otter.DeletionEvent[K, *entry[K, V]]) {
			l.bytes.Add(-l.sizeOf(event.Value))
			l.byName.Compute(event.Value.name, func(indexed *entry[K, V], _ bool) (*entry[K, V], xsync.ComputeOp) {
				if indexed == event.Value {
					return nil, xsync.DeleteOp
				}
				return nil, xsync.CancelOp
			})
		},
	})
}

func (l *local[K, V]) sizeOf(e *entry[K, V]) int64 { return int64(l.entrySize) + int64(e.size) }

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

// fallback returns the key's value if it may be served in place of an error, and otherwise nil.
func (l *local[K, V]) fallback(key K, now instant) *entry[K, V] {
	if e, ok := l.values.GetEntryQuietly(key); ok && !l.hasExpired(e.Value, now) {
		return e.Value
	}
	return nil
}

// hasExpired reports whether e can no longer be served at all. A pinned value never expires.
func (l *local[K, V]) hasExpired(e *entry[K, V], now instant) bool {
	if !e.found {
		return now >= e.recheck
	}
	return now >= e.stale && !l.isPinned(e.key)
}

// put replaces the key's entry. An absence that may not be served from this process is not stored, and only removes the key's value.
func (l *local[K, V]) put(e *entry[K, V]) {
	// Unequal keys may share a name, such as one time in two zones. drop would find only one of them, so only one is kept.
	if old, ok := l.byName.Load(e.name); ok && old.key != e.key {
		l.cacheFor(old.found).Invalidate(old.key)
	}
	l.cacheFor(!e.found).Invalidate(e.key)
	if e.found || e.recheck > e.asOf {
		l.set(e)
	}
}

func (l *local[K, V]) set(e *entry[K, V]) {
	l.bytes.Add(l.sizeOf(e))
	l.byName.Store(e.name, e)
	l.cacheFor(e.found).Set(e.key, e)
}

func (l *local[K, V]) isPinned(key K) bool {
	_, pinned := l.pinned.Load(key)
	return pinned
}

// pin pins or unpins a key, and has its entry weighed again.
func (l *local[K, V]) pin(key K, pinned bool) {
	if pinned {
		l.pinned.Store(key, struct{}{})
	} else {
		l.pinned.Delete(key)
	}
	if e := l.peek(key); e != nil {
		l.set(new(*e))
	}
}

// someKeys returns the keys of up to n values.
func (l *local[K, V]) someKeys(n int) (keys []K) {
	for key := range l.values.Keys() {
		if keys = append(keys, key); len(keys) == n {
			break
		}
	}
	return keys
}

func (l *local[K, V]) cacheFor(found bool) *otter.Cache[K, *entry[K, V]] {
	if found {
		return l.values
	}
	return l.absences
}

func (l *local[K, V]) drop(name string) {
	l.drops.Add(1)
	if e, ok := l.byName.Load(name); ok {
		l.cacheFor(e.found).Invalidate(e.key)
	}
}

// doubt makes the next lookup of each present entry ask Redis. The values stay as fallbacks.
func (l *local[K, V]) doubt(now instant) { l.doubted.Store(int64(now)) }

// demote is drop, but keeps a value as a fallback.
func (l *local[K, V]) demote(name string) {
	e, ok := l.byName.Load(name)
	if !ok || !e.found {
		l.drop(name)
		return
	}
	l.drops.Add(1)
	demoted := *e
	demoted.due, demoted.fresh, demoted.recheck, demoted.version = 0, 0, 0, 0
	l.set(&demoted)
}

func (l *local[K, V]) clear() {
	l.drops.Add(1)
	for _, found := range []bool{true, false} {
		l.cacheFor(found).InvalidateAll()
		l.cacheFor(found).CleanUp()
	}
}

const (
	// The time between sweeps, for each entry. It keeps them under 1% of a core.
	sweepPause = 20 * time.Microsecond
	sweepBatch = 256 // entries freed under one hold of Guard.mu
)

// freeExpired removes the local entries that have expired, which nobody may ask for again.
func (g *Guard[K, V]) freeExpired(now instant) {
	l := g.local
	if now < l.nextSweep {
		return
	}
	l.nextSweep = now + time.Duration(l.byName.Size())*sweepPause
	var expired []*entry[K, V]
	for _, e := range l.byName.All() {
		if l.hasExpired(e, now) {
			expired = append(expired, e)
		}
	}
	for batch := range slices.Chunk(expired, sweepBatch) {
		g.mu.Lock()
		for _, e := range batch {
			if l.peek(e.key) == e && l.hasExpired(e, now) {
				l.cacheFor(e.found).Invalidate(e.key)
			}
		}
		g.mu.Unlock()
	}
	// Otter holds on to removed entries until its next upkeep.
	l.values.CleanUp()
	l.absences.CleanUp()
}
