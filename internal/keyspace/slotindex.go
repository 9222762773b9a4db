package keyspace

import (
	"math"
	"slices"

	"github.com/bloomd-io/bloomd/internal/cluster/slot"
)

const (
	// slotIndexBytes is what a key takes in its slot's list.
	slotIndexBytes = 16
	// slotShift turns a slot's 14 bits into the top bits of a hash, so that each slot gets its own bucket of a scanOrder.
	slotShift = 32 - 14
	// dropBatch is how many strays are deleted between chances for others to take the locks.
	dropBatch = 1024
)

// A slotIndex lists a database's keys by hash slot. Outside a cluster it is off, and takes no memory.
type slotIndex struct {
	served *slot.Set // nil while it is off
	budget *budget
	lists  scanOrder
	counts []uint32 // by hash slot; nil until there is a key
	strays int
}

// add indexes the entry that was just appended to the database.
func (x *slotIndex) add(key string) {
	if x.served == nil {
		return
	}
	if x.counts == nil {
		x.counts, x.lists.buckets = make([]uint32, slot.Count), make([]uint32, slot.Count)
	}
	at := slot.Of(key)
	x.lists.links = append(x.lists.links, link{hash: uint32(at) << slotShift})
	x.lists.insert(uint32(len(x.lists.links)))
	x.count(at, 1)
}

// remove is like [scanOrder.remove].
func (x *slotIndex) remove(place uint32) {
	if x.served == nil {
		return
	}
	x.count(int(x.lists.links[place-1].hash>>slotShift), -1)
	if x.lists.remove(place); len(x.lists.links) < cap(x.lists.links)/4 {
		x.lists.links = slices.Clone(x.lists.links)
	}
}

func (x *slotIndex) count(at, change int) {
	x.counts[at] += uint32(change)
	x.budget.Hold(int64(change) * slotIndexBytes)
	if !x.served.Has(at) {
		x.strays += change
	}
}

// emptied returns an index that has no keys, and is on if this one is.
func (x *slotIndex) emptied() slotIndex {
	if x.served != nil {
		x.budget.Hold(-int64(len(x.lists.links)) * slotIndexBytes)
	}
	return slotIndex{served: x.served, budget: x.budget}
}

// indexSlots follows a change of the served slots. With nil it turns the index off.
func (db *database) indexSlots(slots *Slots, budget *budget) {
	x := &db.slots
	switch {
	case slots == nil:
		x.emptied()
		*x = slotIndex{}
	case x.served == nil:
		x.served, x.budget = &slots.Served, budget
		for _, e := range db.entries {
			x.add(e.key)
		}
	default:
		x.served, x.strays = &slots.Served, 0
		for at, count := range x.counts {
			if count > 0 && !x.served.Has(at) {
				x.strays += int(count)
			}
		}
	}
}

// len returns the number of keys that clients see.
func (db *database) len() int { return len(db.entries) - db.slots.strays }

// appendSlot appends the entries of a hash slot, until entries has the length most.
func (db *database) appendSlot(entries []*entry, at, most int) []*entry {
	x := &db.slots
	if x.served == nil { // a group that has no other shard keeps no index
		for _, e := range db.entries {
			if len(entries) < most && slot.Of(e.key) == at {
				entries = append(entries, e)
			}
		}
	} else if x.counts != nil {
		for place := x.lists.buckets[at]; place != 0 && len(entries) < most; place = x.lists.links[place-1].next {
			entries = append(entries, db.entries[place-1])
		}
	}
	return entries
}

// appendSlot is [database.appendSlot] for all databases. It needs index or writers held.
func (k *Keyspace) appendSlot(entries []*entry, at, most int) []*entry {
	for i := range Databases {
		entries = k.databases[i].appendSlot(entries, at, most)
	}
	return entries
}

// CountInSlot returns the number of the database's keys in a hash slot, which is 0 unless that is served.
func (s *Session) CountInSlot(at int) int {
	s.beginRead()
	defer s.endRead()
	switch db := &s.k.databases[s.db]; {
	case db.slots.served == nil:
		return len(db.appendSlot(nil, at, len(db.entries)))
	case db.slots.counts != nil && db.slots.served.Has(at):
		return int(db.slots.counts[at])
	}
	return 0
}

// KeysInSlot returns the keys that CountInSlot counts, up to a limit.
func (s *Session) KeysInSlot(at, most int) (keys []string) {
	s.beginRead()
	defer s.endRead()
	if db := &s.k.databases[s.db]; db.slots.served == nil || db.slots.served.Has(at) {
		for _, e := range db.appendSlot(nil, at, most) {
			keys = append(keys, e.key)
		}
	}
	return keys
}

// A Load is what some keys take.
type Load struct {
	Keys          int
	Memory, Bytes int64 // Memory counts towards maxmemory, and Bytes is about their size on disk
}

// SlotLoad measures a hash slot of a keyspace that is clustered. Others can take the locks meanwhile.
func (k *Keyspace) SlotLoad(at int) (load Load) {
	k.index.RLock()
	entries := k.appendSlot(nil, at, math.MaxInt)
	k.index.RUnlock()
	for some := range slices.Chunk(entries, dropBatch) {
		k.index.RLock()
		for _, e := range some {
			if !e.dead {
				e.mu.Lock()
				d := e.stack.Describe()
				e.mu.Unlock()
				load = Load{load.Keys + 1, load.Memory + e.overhead() + slotIndexBytes + d.Footprint(), load.Bytes + storedBytes(d)}
			}
		}
		k.index.RUnlock()
	}
	return load
}

// Strays returns the number of keys whose slots are not served.
func (k *Keyspace) Strays() (n int) {
	k.index.RLock()
	defer k.index.RUnlock()
	for i := range Databases {
		n += k.databases[i].slots.strays
	}
	return n
}

// DropStrays deletes some of the strays.
func (s *Session) DropStrays() error {
	defer s.endWrite(exclusive)
	if err := s.beginWrite(exclusive, DeleteClaim(dropBatch)); err != nil {
		return err
	}
	var strays []*entry
	for i := range Databases {
		db := &s.k.databases[i]
		for at := 0; at < slot.Count && db.slots.strays > 0 && len(strays) < dropBatch; at++ {
			if db.slots.counts[at] > 0 && !db.slots.served.Has(at) {
				strays = db.appendSlot(strays, at, dropBatch)
			}
		}
	}
	s.remove(strays...)
	return nil
}
