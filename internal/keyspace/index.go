package keyspace

import (
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/bloomd-io/bloomd/internal/stack"
)

// An entry is a filter under a name. A filter that is replaced or cleared is a new entry.
type entry struct {
	mu      sync.Mutex
	stack   stack.Stack
	loading atomic.Pointer[loading] // nil once the filter is whole
	id      uint64

	// Guarded by Keyspace.index.
	key      string
	expireAt int64 // Unix milliseconds, or 0
	db       uint8
	dead     bool

	// Guarded by mu with index shared, or by index alone.
	stored bool   // a snapshot may hold some of it
	epoch  uint32 // of the last list of changes that it joined
}

// overhead is what an entry takes beside its layers: itself, its key and its share of the index.
func (e *entry) overhead() int64 { return int64(unsafe.Sizeof(*e)) + int64(len(e.key)) + 40 }

// due returns when the entry's window next moves, or 0.
func (e *entry) due() int64 {
	if !e.stack.Windowed() || e.loading.Load() != nil {
		return 0
	}
	return e.stack.Due()
}

// allDatabases stands for a database number in a flush of everything.
const allDatabases = Databases

// The functions below change the index, for sessions and for Apply alike.
// They need writers and index held exclusively.

// bind publishes a new entry, in place of any that has its name.
func (k *Keyspace) bind(e *entry) {
	if old := k.databases[e.db].put(e); old != nil {
		k.destroy(old)
	}
	if k.byID != nil {
		k.byID.Load(e.id, e)
	}
	k.nextID = max(k.nextID, e.id+1)
	k.trackExpiry(e, 0, e.expireAt)
	k.timers.move(k.timers.windows, e, 0, e.due())
	k.watchers.changed(e.db, e.key, k.actor)
}

// remove deletes an entry.
func (k *Keyspace) remove(e *entry) {
	k.destroy(e)
	k.unlist(e)
}

func (k *Keyspace) unlist(e *entry) {
	k.databases[e.db].delete(e.key)
	k.watchers.changed(e.db, e.key, k.actor)
}

// destroy frees all of an entry but its name.
func (k *Keyspace) destroy(e *entry) {
	k.changes.touch(e)
	k.trackExpiry(e, e.expireAt, 0)
	k.timers.move(k.timers.windows, e, e.due(), 0)
	if k.byID != nil {
		k.byID.Delete(e.id)
	}
	k.discard(e)
}

// discard frees an entry's memory.
func (k *Keyspace) discard(e *entry) {
	e.dead = true
	e.stack.Release(&stack.Writer{Budget: &k.budget})
	k.budget.Give(e.overhead())
}

// rename gives an entry a new name, in place of any entry that has it.
func (k *Keyspace) rename(e *entry, key string) {
	k.changes.touch(e)
	k.unlist(e)
	k.budget.used.Add(int64(len(key) - len(e.key)))
	e.key = key
	if old := k.databases[e.db].put(e); old != nil {
		k.destroy(old)
	}
	k.watchers.changed(e.db, key, k.actor)
}

func (k *Keyspace) setExpiry(e *entry, at int64) {
	k.changes.touch(e)
	k.trackExpiry(e, e.expireAt, at)
	e.expireAt = at
	k.watchers.changed(e.db, e.key, k.actor)
}

func (k *Keyspace) trackExpiry(e *entry, from, to int64) {
	if from != 0 {
		k.databases[e.db].expiring--
	}
	if to != 0 {
		k.databases[e.db].expiring++
	}
	k.timers.move(k.timers.expiries, e, from, to)
}

// flush deletes the entries of one database, or of allDatabases.
func (k *Keyspace) flush(which uint8) {
	for i := range uint8(Databases) {
		if which == i || which == allDatabases {
			for _, e := range k.databases[i].entries {
				k.destroy(e)
			}
			k.databases[i] = database{}
		}
	}
	k.watchers.flushed(which)
}
