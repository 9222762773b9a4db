package keyspace

import (
	"bytes"
	"math"
	"slices"
	"sync/atomic"

	"github.com/bloomd-io/bloomd/internal/cluster/slot"
	"github.com/bloomd-io/bloomd/internal/notify"
	"github.com/bloomd-io/bloomd/internal/wire"
)

// A Shard is what a keyspace stores about its cluster. It changes by records, as the filters do, so
// at each position of the log the two agree. It is never changed in place.
type Shard struct {
	Slots *Slots // nil while the cluster has no other shard
	State []byte // package cluster's
}

// Slots say which keys clients may use. Any others are strays: they are on their
// way here or have left, no client sees them, and they neither expire nor slide.
type Slots struct {
	Served slot.Set
	// Frozen slots are served but take no writes, and Arriving ones may be served at any moment.
	Frozen, Arriving slot.Set
}

// sharding is a keyspace's part in a cluster.
type sharding struct {
	// These change under all locks.
	current   atomic.Pointer[Shard] // nil if there has never been a cluster
	slots     atomic.Pointer[Slots] // current's, and the same pointer for as long as they are equal
	export    *Export               // read under writers
	importing *Import
	parked    []*entry // strays whose timers were taken out

	backlogged atomic.Pointer[slot.Set] // the slots of an export that has fallen behind
	backlog    atomic.Int64             // the bytes that the export has yet to send
	openings   atomic.Uint64            // see Openings
	stalled    atomic.Pointer[Slots]    // the value of slots when AdmitFlushes was last called

	changed notify.Signal
}

// Shard returns what was last set, or nil. On a leader that may not be committed yet.
func (k *Keyspace) Shard() *Shard { return k.shard.current.Load() }

// Clustered reports whether other shards may have some of the slots.
func (k *Keyspace) Clustered() bool { return k.shard.slots.Load() != nil }

// SlotsChanged returns a channel that is closed when requests that were [Held] may go on.
func (k *Keyspace) SlotsChanged() <-chan struct{} { return k.shard.changed.Next() }

// SetShard logs the shard's next state, unless check returns an error. No other session writes while check runs.
// It may use a full disk's reserve, since moving slots away is a way out of that.
func (s *Session) SetShard(next Shard, check func() error) error {
	encoded := next.append(nil)
	return s.writeAlone(Claim{int64(len(encoded)) + effectBytes, Free}, func() error {
		if check != nil {
			if err := check(); err != nil {
				return err
			}
		}
		if s.record(effectShard, 0); s.writer.Recording {
			s.writer.Effects = append(s.writer.Effects, encoded...)
		}
		s.k.setShard(&next)
		return nil
	})
}

// append appends the state's length and bytes, and then 0, or 1 and the three sets (see [slot.Set.Append]).
func (s *Shard) append(buffer []byte) []byte {
	buffer = append(wire.AppendUints(buffer, uint64(len(s.State))), s.State...)
	if s.Slots == nil {
		return append(buffer, 0)
	}
	return s.Slots.Arriving.Append(s.Slots.Frozen.Append(s.Slots.Served.Append(append(buffer, 1))))
}

func (k *Keyspace) readShard(r *wire.Reader) {
	next := &Shard{State: bytes.Clone(r.Bytes(r.Uint()))}
	if r.UintTo(1) == 1 {
		next.Slots = new(Slots)
		next.Slots.Served.Read(r)
		next.Slots.Frozen.Read(r)
		next.Slots.Arriving.Read(r)
	}
	if r.Err() == nil {
		k.setShard(next)
	}
}

// appendShard appends the shard's part of a snapshot's header, if there is one: a float of 0, which no default error rate is, and the shard.
func (k *Keyspace) appendShard(header []byte) []byte {
	if shard := k.Shard(); shard != nil {
		return shard.append(wire.AppendFloat(header, 0))
	}
	return header
}

func (k *Keyspace) restoreShard(r *wire.Reader) {
	if ahead := *r; r.More() && ahead.Float() == 0 {
		*r = ahead
		k.readShard(r)
	}
}

// setShard needs all locks. With nil it forgets the cluster.
func (k *Keyspace) setShard(next *Shard) {
	s := &k.shard
	var after *Slots
	if next != nil {
		after = next.Slots
	}
	s.current.Store(next)
	before := s.slots.Load()
	if before == after || before != nil && after != nil && *before == *after {
		return
	}
	s.slots.Store(after)
	if before == nil || after == nil || before.Served != after.Served {
		for i := range Databases {
			k.databases[i].indexSlots(after, &k.budget)
		}
		k.unpark()
		k.announceLoss(before, after)
		k.moveLeases(before, after)
	}
	s.changed.Fire()
}

// LeaveCluster makes the keyspace of a stopped shard a plain one, and logs nothing.
// Its strays go, unless it serves no slot: a shard that was given up has kept all its keys as strays.
func (k *Keyspace) LeaveCluster() {
	k.lockAll()
	defer k.unlockAll()
	if slots := k.shard.slots.Load(); slots != nil && !slots.Served.Empty() {
		for at := range slot.Every().Without(&slots.Served).All() {
			for _, e := range k.appendSlot(nil, at, math.MaxInt) {
				k.remove(e)
			}
		}
	}
	k.setShard(nil)
}

// announceLoss fires the watches on keys, present or missing, in the slots that this shard no longer serves.
func (k *Keyspace) announceLoss(before, after *Slots) {
	if after == nil {
		return
	}
	had := slot.Every()
	if before != nil {
		had = &before.Served
	}
	lost := had.Without(&after.Served)
	if lost.Empty() {
		return
	}
	w := &k.watchers
	w.mu.Lock()
	defer w.unlock()
	for watched := range w.byName {
		if lost.Has(slot.Of(watched.key)) {
			w.fire(watched, nil)
		}
	}
	for _, watch := range w.prefixes {
		watch.watcher.Flushed()
	}
}

// isStray needs index or writers held.
func (k *Keyspace) isStray(e *entry) bool {
	return k.databases[e.db].slots.strays > 0 && !k.shard.slots.Load().Served.Has(slot.Of(e.key))
}

// dueHere is timers.due without the strays, whose timers it takes out until the served slots change.
// The source of a key that is on its way may still extend its TTL, and times its window by another clock.
func (k *Keyspace) dueHere(in schedule, now int64, most int) (entries []*entry) {
	for _, e := range k.timers.due(in, now, most) {
		if !k.isStray(e) {
			entries = append(entries, e)
			continue
		}
		k.timers.move(k.timers.expiries, e, e.expireAt, 0)
		k.timers.move(k.timers.windows, e, e.due(), 0)
		k.shard.parked = append(k.shard.parked, e)
	}
	return entries
}

func (k *Keyspace) unpark() {
	for _, e := range k.shard.parked {
		if !e.dead {
			k.timers.move(k.timers.expiries, e, 0, e.expireAt)
			k.timers.move(k.timers.windows, e, 0, e.due())
		}
	}
	k.shard.parked = nil
}

// endTransfers needs writers held exclusively.
func (k *Keyspace) endTransfers() {
	k.shard.export.end()
	k.shard.importing = nil
}

// flushServed is a flush that spares the slots that are arriving, which may still be their source's. It needs writers held exclusively.
func (s *Session) flushServed(which uint8) error {
	var served []*entry
	for i := range uint8(Databases) {
		if which == i || which == allDatabases {
			served = append(served, s.k.databases[i].entries...)
		}
	}
	served = slices.DeleteFunc(served, s.k.isStray)
	served = append(served, s.k.staged(which)...)
	if err := s.cover(DeleteClaim(len(served))); err != nil {
		return err
	}
	s.remove(served...)
	s.publish(func() { s.k.merges.flush(which) })
	return nil
}
