package keyspace

import (
	"github.com/bloomd-io/bloomd/internal/filter/stack"
)

// allDatabases stands for a database number in a flush of everything.
const allDatabases = Databases

// flushes reports whether a flush of which, a database or allDatabases, covers db.
func flushes(which, db uint8) bool { return which == db || which == allDatabases }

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
		if flushes(which, i) {
			for _, e := range k.databases[i].entries {
				k.destroy(e)
			}
			k.databases[i] = database{slots: k.databases[i].slots.emptied()}
		}
	}
	for _, e := range k.staged(which) {
		k.remove(e)
	}
}
