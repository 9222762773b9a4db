package cluster

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync/atomic"

	"github.com/bloomd-io/bloomd/internal/cluster/slot"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/wire"
)

// A Phase is how far a move has come on one side. The numbers are stored.
type Phase uint8

// The phases of a source, and then those of a target.
const (
	Copying Phase = iota + 1
	Frozen
	Released
	Importing
	Received
)

func (p Phase) String() string {
	return [...]string{"", "copying", "frozen", "released", "importing", "received"}[p]
}

// A Move is an attempt to hand slots over.
type Move struct {
	Source, Target ID
	// Serial is the source's revision at which the attempt began. With Source it names the attempt.
	Serial  uint64
	Epoch   uint64 // that the slots will have
	Slots   slot.Set
	Phase   Phase
	Retries uint64
}

// is compares more than the name, since a source that was put back from a copy may use a serial twice.
func (m *Move) is(other *Move) bool {
	return m != nil && m.Source == other.Source && m.Serial == other.Serial && m.Target == other.Target && m.Epoch == other.Epoch && m.Slots == other.Slots
}

// complete reports whether this side has all filters of the slots, and does not serve them.
func (m *Move) complete() bool { return m.Phase == Released || m.Phase == Received }

// undecided reports whether there is a move from this shard that can still be abandoned.
func (m *Move) undecided() bool { return m != nil && (m.Phase == Copying || m.Phase == Frozen) }

func (m Move) in(phase Phase) *Move {
	m.Phase = phase
	return &m
}

// State is what a shard keeps in its log. It is never changed in place.
type State struct {
	Self     ID
	Revision uint64 // grows with each change
	// Map has a fact where it names Self as an owner, and otherwise hints.
	Map
	Move *Move // nil unless the shard is a source or a target. It takes part in one move at a time
	// Seen is the serial of each source's latest attempt that was let in, so that none is let in twice.
	Seen map[ID]uint64
	// Failure is why the last move from this shard was abandoned, or empty if it was not.
	Failure string
	// Outdated says that the other shards have shown this state to be an old copy, whose filters may lack acknowledged items.
	// The shard serves none of them until an operator has accepted that, by a reclaim.
	Outdated bool
	Barred   ID // a group that must not run the shard, since another does
}

func (s *State) self() Shard {
	self, _ := s.Shard(s.Self)
	return self
}

func (s *State) hasOthers() bool {
	return slices.ContainsFunc(s.Shards, func(shard Shard) bool { return shard.ID != s.Self && !shard.Removed })
}

func (s *State) served() *slot.Set {
	if s.lost(s.Self) {
		return new(slot.Set)
	}
	return s.SlotsOf(s.Self)
}

// slots returns what the keyspace is to enforce: nothing for a shard that is alone.
func (s *State) slots() *keyspace.Slots {
	slots := &keyspace.Slots{Served: *s.served()}
	switch {
	case s.Move == nil && !s.hasOthers() && slots.Served.Len() == slot.Count:
		return nil
	case s.Move != nil && s.Move.Phase == Frozen:
		slots.Frozen = s.Move.Slots
	case s.Move != nil && s.Move.Phase == Received:
		slots.Arriving = s.Move.Slots
	}
	return slots
}

// encode returns the state as it is stored, with numbers as varints, and texts and lists after their lengths:
//
//	self, revision, cluster, failure, barred group, 1 if outdated
//	shards: id, group, version, 1 if removed or 2 if lost, nodes: id, peer address, client address, TLS address
//	ranges: number of slots, the owner's place among the shards, epoch
//	seen:   id, serial
//	0, or the move's phase, source, target, serial, epoch, retries and slots (see [slot.Set.Append])
func (s *State) encode() []byte {
	b := wire.AppendUints(appendTexts(nil, s.Self), s.Revision)
	b = appendTexts(b, string(s.Cluster), s.Failure, string(s.Barred))
	b = wire.AppendUints(b, countTrue(s.Outdated), uint64(len(s.Shards)))
	for _, shard := range s.Shards {
		b = wire.AppendUints(appendTexts(b, shard.ID, shard.Group), shard.Version, countTrue(shard.Removed, shard.Lost), uint64(len(shard.Nodes)))
		for _, node := range shard.Nodes {
			b = appendTexts(b, node.Node, node.Peer, node.Client, node.TLS)
		}
	}
	b = wire.AppendUints(b, uint64(len(s.Ranges)))
	for _, r := range s.Ranges {
		owner, _ := s.search(r.Owner)
		b = wire.AppendUints(b, uint64(r.Last-r.First+1), uint64(owner), r.Epoch)
	}
	b = wire.AppendUints(b, uint64(len(s.Seen)))
	for _, id := range slices.Sorted(maps.Keys(s.Seen)) {
		b = wire.AppendUints(appendTexts(b, id), s.Seen[id])
	}
	m := s.Move
	if m == nil {
		return append(b, 0)
	}
	b = appendTexts(append(b, byte(m.Phase)), m.Source, m.Target)
	return m.Slots.Append(wire.AppendUints(b, m.Serial, m.Epoch, m.Retries))
}

func appendTexts[T ~string](b []byte, texts ...T) []byte {
	for _, text := range texts {
		b = wire.AppendText(b, string(text))
	}
	return b
}

func countTrue(flags ...bool) (n uint64) {
	for _, flag := range flags {
		if flag {
			n++
		}
	}
	return n
}

func decodeState(data []byte) (*State, error) {
	r := wire.NewReader(data)
	list := func(item func()) {
		for n := r.UintTo(math.MaxInt32); n > 0 && r.Err() == nil; n-- {
			item()
		}
	}
	s := &State{Self: ID(r.Text()), Revision: r.Uint(), Map: Map{Cluster: ID(r.Text())}, Failure: r.Text(), Barred: ID(r.Text())}
	s.Outdated, s.Seen = r.UintTo(1) == 1, map[ID]uint64{}
	list(func() {
		shard := Shard{ID: ID(r.Text()), Group: ID(r.Text()), Version: r.Uint()}
		removed := r.UintTo(2)
		shard.Removed, shard.Lost = removed > 0, removed == 2
		list(func() { shard.Nodes = append(shard.Nodes, Address{r.Text(), r.Text(), r.Text(), r.Text()}) })
		s.Shards = append(s.Shards, shard)
	})
	if len(s.Shards) == 0 {
		return nil, wire.ErrMalformed
	}
	next := 0
	list(func() {
		first := next
		next += int(r.UintTo(slot.Count))
		s.Ranges = append(s.Ranges, Range{first, next - 1, s.Shards[r.UintTo(uint64(len(s.Shards)-1))].ID, r.Uint()})
	})
	list(func() {
		id := ID(r.Text())
		s.Seen[id] = r.Uint()
	})
	if phase := Phase(r.UintTo(uint64(Received))); phase != 0 {
		s.Move = &Move{Phase: phase, Source: ID(r.Text()), Target: ID(r.Text()), Serial: r.Uint(), Epoch: r.Uint(), Retries: r.Uint()}
		s.Move.Slots.Read(r)
	}
	if _, known := s.Shard(s.Self); r.End() != nil || !known || !s.valid() {
		return nil, wire.ErrMalformed
	}
	return s, nil
}

// A Store reads the state that a keyspace holds. It is safe for concurrent use.
type Store struct {
	Keys   *keyspace.Keyspace
	cached atomic.Pointer[decoded]
}

type decoded struct {
	from  *keyspace.Shard
	state *State
}

var errNoCluster = errors.New("this group is in no cluster")

// State returns the state, which on a leader may not be committed yet, or an error if there is none.
func (s *Store) State() (*State, error) {
	stored := s.Keys.Shard()
	if stored == nil {
		return nil, errNoCluster
	} else if cached := s.cached.Load(); cached != nil && cached.from == stored {
		return cached.state, nil
	}
	state, err := decodeState(stored.State)
	if err != nil {
		return nil, fmt.Errorf("reading the state of the shard: %w", err)
	}
	s.cached.Store(&decoded{stored, state})
	return state, nil
}
