package cluster

import (
	"errors"
	"fmt"
	"slices"

	"github.com/bloomd-io/bloomd/internal/cluster/slot"
	"github.com/bloomd-io/bloomd/internal/keyspace"
)

var (
	errRemoved      = errors.New("this group has been removed from its cluster")
	errMalformedMap = errors.New("the cluster's map is malformed")
)

// Found makes a group that is in no cluster the only shard of one, which changes nothing for its clients.
func (m *Machine) Found(self Shard) error {
	s, err := m.store.State()
	switch {
	case errors.Is(err, errNoCluster):
		self.Version = 1
		return m.log(State{Self: self.ID, Map: Map{self.ID, []Shard{self}, []Range{{0, slot.Count - 1, self.ID, 1}}}}, nil)
	case err == nil && s.self().Removed:
		return errRemoved
	}
	return err
}

// Join makes an empty group a shard of a cluster, with no slots. If self is Removed, it only redirects to the cluster.
func (m *Machine) Join(self Shard, cluster Map) error {
	s, err := m.store.State()
	if errors.Is(err, errNoCluster) {
		s, err = &State{Self: self.ID}, nil
	}
	if err != nil {
		return err
	}
	old := s.self() // empty for a group that is in no cluster
	switch {
	case !cluster.valid():
		return errMalformedMap
	case old.Lost || cluster.lost(s.Self):
		return errors.New("the group has been given up as lost: start its nodes with empty directories")
	case s.Cluster == cluster.Cluster && !old.Removed:
		return m.Learn(cluster)
	case s.Cluster != "" && !old.Removed && s.slots() != nil:
		return errors.New("the group is a shard of another cluster")
	case len(cluster.Members()) >= MaxShards && !self.Removed:
		return fmt.Errorf("a cluster has at most %d shards", MaxShards)
	case s.Cluster != cluster.Cluster && len(cluster.RangesOf(s.Self)) > 0:
		return errors.New("the group is a copy of a shard of the cluster")
	}
	next := *s
	if s.Cluster == cluster.Cluster {
		cluster = s.learn(cluster)
	}
	known, _ := cluster.Shard(s.Self)
	next.Map = cluster.with(Shard{ID: s.Self, Version: max(old.Version, known.Version) + 1, Removed: self.Removed, Nodes: self.Nodes})
	return m.log(next, func() error {
		if m.keys.Stats().Keys != [keyspace.Databases]int{} {
			return errors.New("the group holds filters: only an empty one can be added")
		}
		return nil
	})
}

// Leave takes a shard that has no slots out of its cluster. It goes on answering with MOVED.
func (m *Machine) Leave() error {
	s, err := m.store.State()
	switch {
	case err != nil || s.self().Removed:
		return err
	case s.Move != nil || m.store.Keys.Strays() > 0:
		return ErrBusy
	case len(s.RangesOf(s.Self)) > 0:
		return errors.New("the shard still has slots")
	}
	return m.changeSelf(s, func(self *Shard) { self.Removed = true })
}

// SetNodes tells the other shards where this one's nodes are.
func (m *Machine) SetNodes(nodes []Address) error {
	s, err := m.store.State()
	if err != nil || s.lost(s.Self) || slices.Equal(s.self().Nodes, nodes) {
		return err
	}
	return m.changeSelf(s, func(self *Shard) { self.Nodes = nodes })
}

func (m *Machine) changeSelf(s *State, change func(*Shard)) error {
	next, self := *s, s.self()
	change(&self)
	self.Version++
	next.Map = s.with(self)
	return m.log(next, nil)
}

// Learn stores what another shard's committed map has that is newer.
func (m *Machine) Learn(other Map) error {
	s, err := m.store.State()
	if err != nil {
		return err
	}
	next := *s
	if next.Map = s.learn(other); next.equal(s.Map) {
		return nil
	}
	// A shard that loses slots in this way must hand over none by what it believed before.
	undecided := s.Move != nil && (s.Move.Phase == Copying || s.Move.Phase == Frozen)
	if next.lost(s.Self) || undecided && s.supersededBy(next.Map) {
		m.endAttempt()
		m.endImport()
		next.Move, next.Failure = nil, "the shard's directory was out of date"
	}
	return m.log(next, nil)
}

// SkipTo raises the revision of a shard that was put back from a copy, so that no attempt gets a serial that a target has seen.
func (m *Machine) SkipTo(revision uint64) error {
	s, err := m.store.State()
	if err != nil || s.Revision >= revision {
		return err
	}
	next := *s
	next.Revision = revision
	return m.log(next, nil)
}

// learn never gains a slot, which only a move or an operator does. It loses one only in a shard that was given up, or
// rebuilt from a node that had fallen behind, which must then stop answering for what it had already handed over.
func (s *State) learn(other Map) Map {
	merged := s.merge(other, func(old, next Range) bool { return next.Owner == s.Self && old.Owner != s.Self })
	if merged.lost(s.Self) {
		return merged
	}
	self := s.self()
	if heard, known := other.Shard(s.Self); known && other.Cluster == s.Cluster && heard.Version >= self.Version && !heard.equal(self) {
		self.Version = heard.Version + 1
	}
	return merged.with(self)
}
