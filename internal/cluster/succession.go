package cluster

import (
	"errors"
	"slices"

	"github.com/bloomd-io/bloomd/internal/route"
)

// A directory that was detached founds a new group, which has a shard's state. It may be the shard's successor, or a copy
// beside a shard that is still running. So the map names the one group that runs each shard, and another has to claim it:
//
//  1. Until then it serves nothing, takes no step of a move, and is a stranger to the other shards.
//  2. It calls the shard's nodes. If their group has a leader, it logs that it is barred. While any node answers, it waits.
//  3. Otherwise it logs that it runs the shard, with a version ahead of all that the former group may have logged.
//  4. It serves once every other shard has that in its map: see [Heard.FromAll].
//
// If the former group comes back, it reads that in their maps, and logs that it is barred. A barred group keeps its filters.

var (
	errBarred    = errors.New("another group runs this shard, and this one has only a copy of it" + seeLostShard)
	errUnclaimed = errors.New("this group was founded from a shard's directory, and waits until that shard's nodes have stopped and the other shards answer" + seeLostShard)
)

// standing returns nil if a group runs the shard, or may do so unasked since there is no other shard to tell.
func (s *State) standing(group ID) error {
	switch {
	case s.Barred == group && group != "":
		return errBarred
	case s.self().Group != group && s.hasOthers():
		return errUnclaimed
	}
	return nil
}

// Claim is step 3, unless the hints say that the shard has been given up.
func (m *Machine) Claim(self Shard, hints Map) error {
	s, err := m.store.State()
	if err != nil || s.self().Group == self.Group {
		return err
	}
	next, known := *s, s.merge(hints, nil)
	if known.lost(s.Self) {
		return m.bar(self.Group)
	}
	former, _ := known.Shard(s.Self)
	self.ID, self.Version, self.Removed = s.Self, former.Version+lostLead, former.Removed
	next.Map = s.with(self)
	return m.log(next, nil)
}

func (m *Machine) bar(group ID) error {
	return m.amend(func(next *State) bool {
		next.Barred = group
		return true
	})
}

// claim takes steps 2 and 3, if this node leads a group that has yet to.
func (n *Node) claim(status route.Status) {
	s, err := n.store.State()
	if err != nil || !status.Self.Leader || s.self().Group == ID(status.Group) || errors.Is(s.standing(ID(status.Group)), errBarred) {
		return
	}
	var led, answers bool
	if s.hasOthers() {
		// The copy's addresses may be old, and a partition looks like a shard that has stopped. So it
		// takes the other shards' answers, or a node that has taken one of those addresses, or an operator's word.
		former, _ := n.directory.best(s).Shard(s.Self)
		inPlace := slices.ContainsFunc(status.Members, func(m route.Member) bool { return slices.Contains(former.peers(), m.PeerAddr) })
		if !inPlace && !n.claimOrdered.Load() && !n.directory.heardFromAll(s) {
			return
		}
		led, answers = n.probe(s, s.Self, former.peers())
	}
	_ = n.change(func(m *Machine) error { // or at the next tick
		if led {
			return m.bar(ID(status.Group))
		} else if answers {
			return nil
		}
		return m.Claim(shardOf(status), n.directory.hints())
	})
}

// probe reports whether a shard has a leader at some addresses, and whether any node of it is there.
func (n *Node) probe(s *State, id ID, peers []string) (led, answers bool) {
	request := &Request{Op: opPoll, Cluster: s.Cluster, To: id}
	_, err := n.seekLeader(peers, 2*n.ElectionTimeout, request, func(other Reply, err error) { answers = answers || err == nil && !other.Stranger })
	return err == nil, err == nil || answers
}
