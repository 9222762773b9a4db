package cluster

import (
	"slices"
	"time"

	"github.com/bloomd-io/bloomd/internal/cluster/slot"
	"github.com/bloomd-io/bloomd/internal/route"
)

// A ShardView is a shard as clients are told of it.
type ShardView struct {
	ID    ID
	Slots *slot.Set
	Epoch uint64
	// Members has the leader first. During an election another node stands in for it, and keeps requests waiting.
	Members []route.Member
	Up      bool
}

// Alone returns the view of a group that has no other shard.
func (n *Node) Alone(status route.Status) ShardView {
	view := ShardView{ID: n.ShardID(), Slots: new(slot.Set), Epoch: status.Term, Members: status.Members, Up: status.Serving}
	if n.Refusal() == nil {
		view.Slots.Add(0, slot.Count-1)
	}
	return view
}

// ShardID returns the id that this group has as a shard, or would have.
func (n *Node) ShardID() ID {
	if s, err := n.store.State(); err == nil {
		return s.Self
	}
	return ID(n.Host.Status().Group)
}

// OwnRanges returns the slots that this shard owns, by this node's copy of the log.
func (n *Node) OwnRanges() []Range {
	if s, err := n.store.State(); err == nil {
		if s.lost(s.Self) {
			return nil
		}
		return s.RangesOf(s.Self)
	}
	return []Range{{0, slot.Count - 1, n.ShardID(), 1}}
}

// Size returns how many shards and ranges of slots there are, together.
func (n *Node) Size() int {
	if s, err := n.store.State(); err == nil {
		return len(s.Shards) + len(s.Ranges)
	}
	return 0
}

// View returns the shards, and nil if there is no other. With fresh it first asks them.
// A shard that has been removed still lists itself.
func (n *Node) View(fresh bool) []ShardView {
	s, _ := n.store.State()
	if fresh {
		s, _ = n.freshState()
	}
	return n.viewsOf(s)
}

// viewsOf takes nil for a group that is in no cluster.
func (n *Node) viewsOf(s *State) (views []ShardView) {
	if s == nil || s.slots() == nil {
		return nil
	}
	known := n.directory.best(s)
	for _, shard := range known.Shards {
		if shard.Removed && shard.ID != s.Self {
			continue
		}
		view := ShardView{ID: shard.ID, Slots: known.SlotsOf(shard.ID), Epoch: Map{Ranges: known.RangesOf(shard.ID)}.Epoch()}
		view.Members, view.Up = n.membersOf(s, shard)
		views = append(views, view)
	}
	return views
}

// freshState returns the state, once a follower has asked its leader, and the other shards have been polled.
// A follower that is far behind may not even know of the cluster, so it goes by its leader's map.
func (n *Node) freshState() (*State, error) {
	revision := func() uint64 {
		if s, err := n.store.State(); err == nil {
			return s.Revision
		}
		return 0
	}
	var reply Reply
	if leader, known := n.Host.Status().Leader(); known && !leader.Self && leader.Reachable {
		reply, _ = n.Host.Call(leader.PeerAddr, 2*n.ElectionTimeout, &Request{Op: opPoll, Revision: revision()})
	}
	for deadline := time.Now().Add(n.tick); revision() < reply.Revision && time.Now().Before(deadline); {
		time.Sleep(2 * time.Millisecond)
	}
	s, err := n.store.State()
	if reply.Map != nil && (err != nil || s.Revision < reply.Revision) {
		s, err = &State{Self: reply.Self, Map: *reply.Map}, nil
	}
	if err == nil {
		n.refresh(s)
	}
	return s, err
}

// membersOf returns at least one member.
func (n *Node) membersOf(s *State, shard Shard) (members []route.Member, up bool) {
	if shard.ID == s.Self {
		status := n.Host.Status()
		if leader, known := status.Leader(); known && leader.Reachable && leader.ClientAddr != "" {
			return status.Members, status.Serving
		}
		members = selfFirst(status)
		members[0].Self = true
		return members, false
	}
	n.directory.mu.Lock()
	defer n.directory.mu.Unlock()
	w := n.directory.watches[shard.ID]
	if w != nil && w.members != nil {
		members, up = slices.Clone(w.members), w.up
	} else {
		for _, node := range shard.Nodes {
			members = append(members, route.Member{ID: node.Node, PeerAddr: node.Peer, ClientAddr: node.Client, Voter: true})
		}
		if i := slices.IndexFunc(members, func(m route.Member) bool { return m.ClientAddr != "" }); i > 0 {
			members[0], members[i] = members[i], members[0]
		}
		members = append(members, make([]route.Member, max(1-len(members), 0))...)
		members[0].Leader = true
	}
	for i := range members {
		members[i].Reachable = members[i].Reachable && up
		if w != nil && w.replaced { // such as a shard that has lost its directories, which would deny every item
			members[i].ClientAddr = ""
		}
	}
	return members, up
}

// Redirect returns the address to which a client is sent for a slot that this shard does not serve, or "" if there is none.
func (n *Node) Redirect(at int) string {
	s, err := n.store.State()
	if err != nil { // the keyspace is being loaded anew
		return n.Host.Status().Self.ClientAddr
	}
	known := n.directory.best(s)
	owner, _ := known.Shard(known.At(at).Owner)
	if owner.Lost || owner.ID == s.Self && n.lacks(s, at) {
		return ""
	}
	members, _ := n.membersOf(s, owner)
	return members[0].ClientAddr
}

// lacks reports whether a slot that the others send here is certain not to arrive. A follower may just be behind.
func (n *Node) lacks(s *State, at int) bool {
	now, _ := n.store.State()
	return now == s && s.At(at).Owner != s.Self && (s.Move == nil || !s.Move.Slots.Has(at)) && n.Host.Status().Self.Leader
}
