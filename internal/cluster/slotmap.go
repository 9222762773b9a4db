package cluster

import (
	"cmp"
	"slices"

	"github.com/bloomd-io/bloomd/internal/cluster/slot"
)

// MaxShards bounds a cluster, in which each node keeps a connection to each other shard.
const MaxShards = 128

// An ID names a shard. It is the id that its group had when it first became one.
type ID string

// An Address is where a node is reached.
type Address struct{ Node, Peer, Client, TLS string }

// A Shard is what a shard says of itself. Only that shard changes it, and raises Version each time. The exception is Lost.
type Shard struct {
	ID      ID
	Group   ID // that runs it: see succession.go
	Version uint64
	Removed bool
	Lost    bool // an operator has given it up, and so removed it
	Nodes   []Address
}

func (s Shard) equal(other Shard) bool {
	return s.ID == other.ID && s.Group == other.Group && s.Version == other.Version && s.Removed == other.Removed && s.Lost == other.Lost && slices.Equal(s.Nodes, other.Nodes)
}

func (s Shard) peers() (peers []string) {
	for _, node := range s.Nodes {
		peers = append(peers, node.Peer)
	}
	return peers
}

// A Range is consecutive slots with their owner. A slot's epoch grows each time that it changes hands.
type Range struct {
	First, Last int
	Owner       ID
	Epoch       uint64
}

// A Map is a cluster as far as it is known. Maps are exchanged only once they
// are committed, so all that one says has been true. It is never changed in place.
type Map struct {
	Cluster ID      // the shard that it began with
	Shards  []Shard // by id, with those that were removed
	Ranges  []Range // in order, and of all slots
}

func (m Map) equal(other Map) bool {
	return m.Cluster == other.Cluster && m.sameShards(other) && slices.Equal(m.Ranges, other.Ranges)
}

func (m Map) sameShards(other Map) bool { return slices.EqualFunc(m.Shards, other.Shards, Shard.equal) }

// valid checks what the methods rely on.
func (m Map) valid() bool {
	next := 0
	for _, r := range m.Ranges {
		if _, known := m.Shard(r.Owner); !known || r.First != next || r.Last < r.First || r.Last >= slot.Count {
			return false
		}
		next = r.Last + 1
	}
	for i := 1; i < len(m.Shards); i++ {
		if m.Shards[i-1].ID >= m.Shards[i].ID {
			return false
		}
	}
	return next == slot.Count
}

func (m Map) search(id ID) (int, bool) {
	return slices.BinarySearchFunc(m.Shards, id, func(s Shard, id ID) int { return cmp.Compare(s.ID, id) })
}

// Shard returns a shard, which may have been removed.
func (m Map) Shard(id ID) (Shard, bool) {
	if i, found := m.search(id); found {
		return m.Shards[i], true
	}
	return Shard{}, false
}

func (m Map) groupOf(id ID) ID {
	shard, _ := m.Shard(id)
	return shard.Group
}

func (m Map) removed(id ID) bool {
	shard, _ := m.Shard(id)
	return shard.Removed
}

func (m Map) lost(id ID) bool {
	shard, _ := m.Shard(id)
	return shard.Lost
}

// Members returns the shards that have not been removed.
func (m Map) Members() []Shard {
	return slices.DeleteFunc(slices.Clone(m.Shards), func(s Shard) bool { return s.Removed })
}

// with returns the map with a shard added or replaced.
func (m Map) with(s Shard) Map {
	i, found := m.search(s.ID)
	if m.Shards = slices.Clone(m.Shards); found {
		m.Shards[i] = s
	} else {
		m.Shards = slices.Insert(m.Shards, i, s)
	}
	return m
}

// withNewer is with, unless the map has that version already.
func (m Map) withNewer(s Shard) Map {
	if known, found := m.Shard(s.ID); found && (known.Lost || known.Version >= s.Version && !s.Lost) {
		return m
	}
	return m.with(s)
}

// At returns the range that has a slot.
func (m Map) At(at int) Range {
	i, _ := slices.BinarySearchFunc(m.Ranges, at, func(r Range, at int) int { return cmp.Compare(r.Last, at) })
	return m.Ranges[i]
}

// RangesOf returns a shard's ranges.
func (m Map) RangesOf(id ID) []Range {
	return slices.DeleteFunc(slices.Clone(m.Ranges), func(r Range) bool { return r.Owner != id })
}

// SlotsOf returns a shard's slots.
func (m Map) SlotsOf(id ID) *slot.Set {
	slots := new(slot.Set)
	for _, r := range m.Ranges {
		if r.Owner == id {
			slots.Add(r.First, r.Last)
		}
	}
	return slots
}

// Epoch returns the highest of any slot.
func (m Map) Epoch() (epoch uint64) {
	for _, r := range m.Ranges {
		epoch = max(epoch, r.Epoch)
	}
	return epoch
}

// overlay returns the map with those parts of some ranges, which are in order, for which take is true.
func (m Map) overlay(ranges []Range, take func(old, next Range) bool) Map {
	var result []Range
	for _, old := range m.Ranges {
		for old.First <= old.Last {
			for len(ranges) > 0 && ranges[0].Last < old.First {
				ranges = ranges[1:]
			}
			part := old
			if len(ranges) > 0 && ranges[0].First > old.First {
				part.Last = min(old.Last, ranges[0].First-1)
			} else if len(ranges) > 0 {
				if part.Last = min(old.Last, ranges[0].Last); take(old, ranges[0]) {
					part.Owner, part.Epoch = ranges[0].Owner, ranges[0].Epoch
				}
			}
			if last := len(result) - 1; last >= 0 && result[last].Owner == part.Owner && result[last].Epoch == part.Epoch {
				result[last].Last = part.Last
			} else {
				result = append(result, part)
			}
			old.First = part.Last + 1
		}
	}
	m.Ranges = result
	return m
}

// after returns the map with a move's slots in the hands of its target, but for any that it knows to have moved on.
func (m Map) after(move *Move) Map {
	var ranges []Range
	for first, last := range move.Slots.Ranges() {
		ranges = append(ranges, Range{first, last, move.Target, move.Epoch})
	}
	return m.overlay(ranges, func(old, next Range) bool { return next.Epoch > old.Epoch })
}

// anyOf reports whether test is true of a range that has any of some slots.
func (m Map) anyOf(slots *slot.Set, test func(Range) bool) bool {
	return slices.ContainsFunc(m.Ranges, func(r Range) bool { return slots.Next(r.First) <= r.Last && test(r) })
}

// anyNewer reports whether test is true of any slots that have a higher epoch in another map.
func (m Map) anyNewer(other Map, test func(old, next Range) bool) (found bool) {
	m.overlay(other.Ranges, func(old, next Range) bool {
		found = found || next.Epoch > old.Epoch && test(old, next)
		return false
	})
	return found
}

// outdates reports whether a slot of a move has changed hands as often as the move would make it.
func (m Map) outdates(move *Move) bool {
	return m.anyOf(&move.Slots, func(r Range) bool { return r.Epoch >= move.Epoch })
}

// merge returns the newer of each shard and slot, but leaves a slot alone where keep, unless that is nil, says so.
func (m Map) merge(other Map, keep func(old, next Range) bool) Map {
	if other.Cluster != m.Cluster || !other.valid() {
		return m
	}
	for _, s := range other.Shards {
		m = m.withNewer(s)
	}
	return m.overlay(other.Ranges, func(old, next Range) bool { return next.Epoch > old.Epoch && (keep == nil || !keep(old, next)) })
}
