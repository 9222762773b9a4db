package keyspace

import (
	"hash/maphash"
	"slices"
)

var keySeed = maphash.MakeSeed()

// A database finds entries by key. A Go map would do, but for a million small
// filters it takes three times the memory, the collector spends most of its
// time chasing the map's pointers, and a lookup in it cannot be prefetched.
type database struct {
	// entries has no holes: the last one fills a freed row. A row is an index in it.
	entries []*entry
	order   scanOrder
	slots   slotIndex
	// cells is a hash table with linear probing, at most three quarters full.
	cells    []cell
	expiring int
}

// A cell leads from a key's hash to a row in entries.
type cell struct {
	hash uint32
	next uint32 // the row plus 1, or 0 in an empty cell
}

const (
	minCells       = 8
	cellsPerBucket = 4
)

func hashKey(key string) uint32 { return uint32(maphash.String(keySeed, key)) }

// home returns the first cell that a hash probes.
func (db *database) home(hash uint32) uint32 { return hash & uint32(len(db.cells)-1) }

// seek returns the cell that has a key, or the empty one where it would go.
func (db *database) seek(key string, hash uint32) uint32 {
	for i := db.home(hash); ; i = db.home(i + 1) {
		if c := db.cells[i]; c.next == 0 || c.hash == hash && db.entries[c.next-1].key == key {
			return i
		}
	}
}

func (db *database) get(key string) *entry {
	if len(db.entries) == 0 {
		return nil
	}
	if c := db.cells[db.seek(key, hashKey(key))]; c.next != 0 {
		return db.entries[c.next-1]
	}
	return nil
}

// put lists an entry under its key. It takes the row of any entry that had the key, and returns that.
func (db *database) put(e *entry) (replaced *entry) {
	if len(db.entries) >= len(db.cells)/4*3 {
		db.resize(max(2*len(db.cells), minCells))
	}
	hash := hashKey(e.key)
	c := &db.cells[db.seek(e.key, hash)]
	if c.next == 0 {
		db.entries = append(db.entries, nil)
		db.order.add(e.key)
		db.slots.add(e.key)
		*c = cell{hash, uint32(len(db.entries))}
	}
	replaced, db.entries[c.next-1] = db.entries[c.next-1], e
	return replaced
}

// delete unlists a key that is listed.
func (db *database) delete(key string) {
	hole := db.seek(key, hashKey(key))
	next, last := db.cells[hole].next, db.entries[len(db.entries)-1]
	db.cells[db.seek(last.key, hashKey(last.key))].next = next
	db.entries[next-1] = last
	db.order.remove(next)
	db.slots.remove(next)
	db.entries = slices.Delete(db.entries, len(db.entries)-1, len(db.entries))

	// Backward-shift deletion: a later cell moves into the hole if a search for it would stop there.
	for i := db.home(hole + 1); db.cells[i].next != 0; i = db.home(i + 1) {
		if db.home(i-db.cells[i].hash) >= db.home(i-hole) {
			db.cells[hole], hole = db.cells[i], i
		}
	}
	db.cells[hole] = cell{}
	if len(db.cells) > minCells && len(db.entries) < len(db.cells)/16 {
		db.entries = slices.Clone(db.entries)
		db.resize(max(len(db.cells)/4, minCells))
	}
}

// reserve makes room for so many more entries.
func (db *database) reserve(more int) {
	size := max(len(db.cells), minCells)
	for len(db.entries)+more > size/4*3 {
		size *= 2
	}
	db.resize(size)
	db.entries, db.order.links = slices.Grow(db.entries, more), slices.Grow(db.order.links, more)
}

func (db *database) resize(size int) {
	db.order.resize(size / cellsPerBucket)
	old := db.cells
	db.cells = make([]cell, size)
	for _, c := range old {
		if c.next != 0 {
			i := db.home(c.hash)
			for db.cells[i].next != 0 {
				i = db.home(i + 1)
			}
			db.cells[i] = c
		}
	}
}

// guess returns the row, plus 1, of the first key with a hash, or 0. It compares no key, which would be a cache miss.
func (db *database) guess(hash uint32) uint32 {
	i := db.home(hash)
	for db.cells[i].next != 0 && db.cells[i].hash != hash {
		i = db.home(i + 1)
	}
	return db.cells[i].next
}
