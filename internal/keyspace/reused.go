package keyspace

import (
	"maps"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/bloomd-io/bloomd/internal/filter/layer"
	"github.com/bloomd-io/bloomd/internal/wire"
)

// The iterators of RedisBloom's format are positions, and a pool hides who calls, so no call tells
// which dump it continues. Two such dumps of different filters under one name must therefore never be
// open together. A name is reused while a dump of an earlier filter may be open, and new dumps of it
// take bloomd's format, whose iterators are their own.
//
// A dump that this node remembers tells that itself, however long it stalls. This file is for those that it
// does not: of another process or leader, or dropped for lack of room.
const (
	// unknownDumpTime is how long the client of such a dump may take to call again.
	unknownDumpTime = time.Hour
	// retryTime is how long one may take to repeat a call whose error was lost.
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

func (r *reusedNames) expectUnknown(belowID uint64) {
	r.unknownBelow, r.unknownUntil = max(r.unknownBelow, belowID), time.Now().Add(unknownDumpTime)
}

// lose must come when a dump is forgotten before its end. It needs index or writers held.
func (r *reusedNames) lose(state *dumpState) {
	switch {
	case !state.sharesIterators():
	case state.replaced():
		r.add(state.name.hash(), unknownDumpTime)
	default:
		r.expectUnknown(state.entry.id + 1)
	}
}

// vacate must come before a filter leaves its name.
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

// keepingNames runs drop, which deletes filters only so that a snapshot can bring them back.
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
