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
		return m.log(founded(self), nil)
	case err == nil && s.self().Removed:
		return errRemoved
	}
	return err
}

func founded(self Shard) State {
	self.Version = 1
	return State{Self: self.ID, Map: Map{self.ID, []Shard{self}, []Range{{0, slot.Count - 1, self.ID, 1}}}}
}

// Heed is for a group that has no other shard, and at whose address a cluster expects one. A copy from before this very group
// founded that cluster becomes its shard again. An empty group logs that it owns nothing, as if it had been removed.
func (m *Machine) Heed(self Shard, expected ID, cluster Map) error {
	switch _, err := m.store.State(); {
	case m.store.Keys.Clustered():
		return nil
	case errors.Is(err, errNoCluster) && self.ID == expected && self.ID == cluster.Cluster && cluster.valid():
		s := founded(self)
		s.Map, s.Outdated = s.learn(cluster), true
		return m.log(s, nil)
	}
	self.Removed = true
	return m.Join(self, cluster)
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
	if next.Outdated = false; s.Cluster == cluster.Cluster {
		cluster = s.learn(cluster)
	}
	known, _ := cluster.Shard(s.Self)
	next.Map = cluster.with(Shard{ID: s.Self, Group: self.Group, Version: max(old.Version, known.Version) + 1, Removed: self.Removed, Nodes: self.Nodes})
	return m.log(next, func() error {
		if m.keys.Stats().Keys != [keyspace.Databases]int{} {
			return errors.New("it holds filters, and only an empty group can be added: name the one that has the filters first")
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
	next.Map, next.Outdated = s.learn(other), s.Outdated || s.olderThan(s.merge(other, nil))
	if next.equal(s.Map) && next.Outdated == s.Outdated {
		return nil
	} else if group := s.self().Group; next.self().Group != group {
		next.Barred = group
	}
	// An old copy must not go on with a move of slots that have changed hands since.
	if next.lost(s.Self) || s.Move.undecided() && (next.outdates(s.Move) || !s.Move.Slots.Without(next.served()).Empty()) {
		m.endAttempt()
		m.endImport()
		next.Move, next.Failure = nil, "the shard's directory was out of date"
	}
	return m.log(next, nil)
}

// olderThan reports whether a slot has left this shard or come to it, by a later map, in a move that the state does not have.
func (s *State) olderThan(later Map) bool {
	if later.lost(s.Self) || s.self().Removed {
		return false // it serves nothing
	}
	expected := s.Map
	if s.Move != nil && s.Move.Phase == Received {
		expected = s.after(s.Move)
	}
	return s.anyNewer(later, func(old, _ Range) bool { return old.Owner == s.Self }) ||
		expected.anyNewer(later, func(_, next Range) bool { return next.Owner == s.Self })
}

// markOutdated is for a shard whose log ends before a point that another shard has seen it pass.
func (m *Machine) markOutdated() error {
	return m.amend(func(next *State) (changed bool) {
		changed, next.Outdated = !next.Outdated, true
		return changed
	})
}

// skipTo raises the revision of a shard that was put back from a copy, so that no attempt gets a serial that a target has seen.
func (m *Machine) skipTo(revision uint64) error {
	return m.amend(func(next *State) (changed bool) {
		changed, next.Revision = next.Revision < revision, revision
		return changed
	})
}

// learn returns the map with another's hints. They give the shard no slot: only a move or a reclaim does. They take one from it
// only if it was given up, or is an old copy that still has what it has since handed over.
func (s *State) learn(other Map) Map {
	merged := s.merge(other, func(old, next Range) bool { return next.Owner == s.Self && old.Owner != s.Self })
	self := s.self()
	switch heard, known := other.Shard(s.Self); {
	case merged.lost(s.Self):
		return merged
	case !known || other.Cluster != s.Cluster || heard.Version < self.Version || heard.equal(self):
	case heard.Group != self.Group: // that has claimed the shard
		self = heard
	default: // an old copy takes up its versions where it had got to
		self.Version = heard.Version + 1
	}
	return merged.with(self)
}
