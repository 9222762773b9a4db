package keyspace

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/bloomd-io/bloomd/internal/filter/layer"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
)

// An entry is a filter under a name. A filter that is replaced or cleared is a new entry.
//
// It holds its filter by value: behind an interface, each of millions of small filters would take
// one more allocation, and each lookup one more cache miss. What is stored of a filter begins
// with its layout, which serves as a type tag, so another kind of filter needs no other format.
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
	mirrored bool // its name has a feed

	// Guarded by mu with index shared, or by index alone.
	stored bool   // a snapshot may hold some of it
	epoch  uint32 // of the last list of changes that it joined
}

// What a key takes at most beside its entry, with tables and trees that are part empty.
const (
	// indexBytes is for its cell, row and place in the order of scans and in the list of changes.
	indexBytes = 72
	// timerBytes is for a timer. Each key pays for that of its expiry beforehand, so that setting one is never refused.
	timerBytes = 32
)

var entryBytes = layer.HeapFootprint(int64(unsafe.Sizeof(entry{})))

// keyOverhead is what a filter with a name takes beside its layers.
func keyOverhead(keyLength int) int64 {
	return entryBytes + layer.HeapFootprint(int64(keyLength)) + indexBytes + timerBytes
}

func (e *entry) overhead() int64 { return keyOverhead(len(e.key)) }

// footprint is what an entry takes of the budget.
func (e *entry) footprint() int64 { return e.overhead() + e.stack.Describe().Footprint() }

// due returns when the entry's window next moves, or 0. One that is still
// being loaded or restored stands still, since it is dated by this process's clock only at the end.
func (e *entry) due() int64 {
	if !e.stack.Windowed() || e.loading.Load() != nil || e.db == stagingDB {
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
	k.shard.export.bound(e)
	k.expectImport(e)
	k.nameTaken(e)
	k.notify(e, k.actor)
}

// notify tells the watchers of an entry's name that it has changed.
func (k *Keyspace) notify(e *entry, by *Session) {
	if e.db != stagingDB {
		k.watchers.changed(e.db, e.key, by)
	}
}

// remove deletes an entry.
func (k *Keyspace) remove(e *entry) {
	k.destroy(e)
	k.unlist(e)
}

func (k *Keyspace) unlist(e *entry) {
	k.databases[e.db].delete(e.key)
	k.notify(e, k.actor)
}

// destroy frees all of an entry but its name.
func (k *Keyspace) destroy(e *entry) {
	k.changes.touch(e)
	k.dumps.vacate(e)
	k.trackExpiry(e, e.expireAt, 0)
	k.timers.move(k.timers.windows, e, e.due(), 0)
	if k.byID != nil {
		k.byID.Delete(e.id)
	}
	k.shard.export.destroyed(e)
	k.endMirrors(e)
	k.discard(e)
}

// discard frees an entry's memory, or leaves that to the end of a transaction, or of a merge that is reading it.
func (k *Keyspace) discard(e *entry) {
	e.dead = true
	if t := k.transaction; t != nil && !t.made(e) {
		t.deleted = append(t.deleted, e)
	} else if !k.merges.reads(e) {
		k.release(e)
	}
}

func (k *Keyspace) release(e *entry) {
	e.stack.Release(&stack.Writer{Budget: &k.budget})
	k.budget.Give(e.overhead())
}

// rename gives an entry a new name, in place of any entry that has it. Only one without an expiry time may change its database.
func (k *Keyspace) rename(e *entry, db uint8, key string) {
	k.touch(e)
	k.dumps.vacate(e)
	k.endMirrors(e)
	k.unlist(e)
	k.budget.Hold(keyOverhead(len(key)) - e.overhead())
	due := e.due()
	e.db, e.key = db, key
	k.timers.move(k.timers.windows, e, due, e.due())
	if old := k.databases[db].put(e); old != nil {
		k.destroy(old)
	}
	k.shard.export.renamed(e)
	k.nameTaken(e)
	k.notify(e, k.actor)
}

func (k *Keyspace) setExpiry(e *entry, at int64) {
	k.touch(e)
	k.trackExpiry(e, e.expireAt, at)
	e.expireAt = at
	k.shard.export.changed(e, effectExpire, uint64(at))
	k.notify(e, k.actor)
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
	k.announceFlush(which)
	k.merges.flush(which)
	k.shard.importing = nil
	for i := range uint8(Databases) {
		if which == i || which == allDatabases {
			for _, e := range k.databases[i].entries {
				k.destroy(e)
			}
			k.databases[i] = database{slots: k.databases[i].slots.emptied()}
		}
	}
	for _, e := range slices.Clone(k.databases[stagingDB].entries) {
		if which == allDatabases || strings.HasPrefix(e.key, stagingPrefix(which)) {
			k.remove(e)
		}
	}
}
