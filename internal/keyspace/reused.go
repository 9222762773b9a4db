package keyspace

import (
	"maps"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/bloomd-io/bloomd/internal/filter/layer"
	"github.com/bloomd-io/bloomd/internal/wire"
)

// In RedisBloom's format an iterator is a bare position, and a client with a connection pool makes each
// call on any connection. So a call does not tell which dump it continues, and this could happen:
//
//  1. A client dumps half of the filter under some key.
//  2. The key is given another filter, and a second client begins to dump that.
//  3. The first client goes on, gets the new filter's bits, and ends up with a dump that denies items.
//
// A name counts as reused while a dump of an earlier filter under it may still be open. New dumps of
// a reused name take bloomd's format, whose iterators differ for each filter, so step 3 gets an error.
//
// For the dumps that this node remembers, dumps.states shows which names are reused. This file is for unknown
// dumps: those begun on an earlier process or another leader, and those forgotten for lack of room.
const (
	// unknownDumpTime is how long the client of an unknown dump may take to call again.
	unknownDumpTime = time.Hour
	// retryTime is how long a client may take to repeat a call whose error reply was lost.
	retryTime = 10 * time.Second
	// With more than maxReusedNames, all names count as reused.
	maxReusedNames = 1024
)

// reusedNames is guarded by dumps.mu.
type reusedNames struct {
	until    map[uint64]time.Time // by the name's hash
	allUntil time.Time
	// Filters with ids below unknownBelow may have unknown dumps until unknownUntil.
	// That is zero while records are being applied, when any filter may.
	unknownBelow uint64
	unknownUntil time.Time
}

func (n name) hash() uint64 { return xxhash.Sum64String(n.key) + uint64(n.db) }

func (r *reusedNames) has(n name) bool {
	now := time.Now()
	return now.Before(r.allUntil) || now.Before(r.until[n.hash()])
}

func (r *reusedNames) add(hash uint64, lasting time.Duration) {
	if len(r.until) >= maxReusedNames {
		if r.prune(); len(r.until) > maxReusedNames/2 {
			r.until, r.allUntil = nil, time.Now().Add(unknownDumpTime)
		}
	}
	if r.until == nil {
		r.until = map[uint64]time.Time{}
	}
	if until := time.Now().Add(lasting); until.After(r.until[hash]) {
		r.until[hash] = until
	}
}

func (r *reusedNames) prune() {
	now := time.Now()
	maps.DeleteFunc(r.until, func(_ uint64, until time.Time) bool { return !now.Before(until) })
}

// expectUnknown notes that the filters with lower ids may have unknown dumps for a while.
func (r *reusedNames) expectUnknown(belowID uint64) {
	r.unknownBelow, r.unknownUntil = max(r.unknownBelow, belowID), time.Now().Add(unknownDumpTime)
}

// lose notes that a dump is forgotten before its end, and so becomes an unknown one. It needs index or writers held.
func (r *reusedNames) lose(state *dumpState) {
	switch {
	case !state.sharesIterators():
	case state.replaced():
		r.add(state.name.hash(), unknownDumpTime)
	default:
		r.expectUnknown(state.entry.id + 1)
	}
}

// vacate marks a name as reused if its filter, which is about to leave it, may have unknown dumps.
func (d *dumps) vacate(e *entry) {
	if e.stack.Newest().Layout() != layer.RedisBloom || e.db == stagingDB || e.loading.Load() != nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if r := &d.reused; r.unknownUntil.IsZero() || e.id < r.unknownBelow && time.Now().Before(r.unknownUntil) {
		r.add(e.name().hash(), unknownDumpTime)
	}
}

// restart forgets all dumps, as a node starts or stops serving them. It needs writers held.
func (d *dumps) restart(nextID uint64, serving bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, state := range d.states {
		d.reused.lose(state)
	}
	d.states, d.ends = nil, nil
	if d.reused.expectUnknown(nextID); !serving {
		d.reused.unknownUntil = time.Time{}
	}
}

// keepingNames runs drop without marking any name as reused. drop deletes filters that a snapshot is about to bring back.
func (d *dumps) keepingNames(drop func()) {
	d.mu.Lock()
	kept := d.reused
	d.reused.until = nil
	d.mu.Unlock()
	drop()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.reused = kept
}

// encodeReused returns the reused names for a snapshot, or nil if there are none: their
// number and their hashes, or just 0 for all. It needs writers held.
func (d *dumps) encodeReused() []byte {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.reused.prune()
	hashes := slices.Collect(maps.Keys(d.reused.until))
	for _, state := range d.states {
		if state.sharesIterators() && state.replaced() {
			hashes = append(hashes, state.name.hash())
		}
	}
	switch {
	case len(hashes) > maxReusedNames || time.Now().Before(d.reused.allUntil):
		return []byte{0}
	case len(hashes) == 0:
		return nil
	}
	return wire.AppendUints(wire.AppendUints(nil, uint64(len(hashes))), hashes...)
}

func (d *dumps) readReused(r *wire.Reader) {
	d.mu.Lock()
	defer d.mu.Unlock()
	count := r.UintTo(maxReusedNames)
	if count == 0 {
		d.reused.allUntil = time.Now().Add(unknownDumpTime)
	}
	for range count {
		d.reused.add(r.Uint(), unknownDumpTime)
	}
}
