// Package memo remembers recent results of a function, in constant space.
//
// It also lets equal values share one copy. Package unique does that too, but
// hands out its values by copying them, which a lookup cannot afford.
package memo

import (
	"hash/maphash"
	"sync/atomic"
)

var seed = maphash.MakeSeed()

// A Table is safe for concurrent use. Its zero value is empty.
type Table[K comparable, V any] struct {
	last  atomic.Pointer[result[K, V]] // keys come in long runs, and hashing one takes longer than comparing it
	slots [1024]atomic.Pointer[result[K, V]]
}

type result[K comparable, V any] struct {
	key   K
	value V
}

// Get returns compute(key), which is shared and must not be changed.
func (t *Table[K, V]) Get(key K, compute func(K) V) *V {
	if last := t.last.Load(); last != nil && last.key == key {
		return &last.value
	}
	slot := &t.slots[maphash.Comparable(seed, key)%uint64(len(t.slots))]
	recent := slot.Load()
	if recent == nil || recent.key != key {
		recent = &result[K, V]{key, compute(key)}
		slot.Store(recent)
	}
	t.last.Store(recent)
	return &recent.value
}
