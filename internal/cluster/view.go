package cluster

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/bloomd-io/bloomd/internal/cluster/report"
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
	// Vacant says that its nodes have gone from their addresses. Whatever takes clients there would deny its items.
	Vacant bool
}

// Alone returns the view of a group that has no other shard.
func (n *Node) Alone(status route.Status) ShardView {
	view := ShardView{ID: n.ShardID(), Slots: new(slot.Set), Epoch: status.Term, Members: status.Members, Up: status.Serving}
	if n.Refusal() == nil {
		view.Slots = slot.Every()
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
	s, err := n.store.State()
	switch {
	case err != nil:
		return founded(Shard{ID: n.ShardID()}).Ranges
	case s.lost(s.Self):
		return nil
	}
	return s.RangesOf(s.Self)
}

func (n *Node) ownSlots() *slot.Set {
	if s, err := n.store.State(); err == nil {
		return s.served()
	}
	return slot.Every()
}

// Size returns how many shards and ranges of slots there are, together.
func (n *Node) Size() int {
	if s, err := n.store.State(); err == nil {
		return len(s.Shards) + len(s.Ranges)
	}
	return 0
}

// View returns the shards, and nil if there is no other. With fresh it first asks them.
// A shard that has been removed still lists itself, and one that is vacant has no addresses for clients.
func (n *Node) View(fresh bool) []ShardView {
	s, _ := n.store.State()
	if fresh {
		s, _ = n.freshState()
	}
	views := n.viewsOf(s)
	for _, view := range views {
		for i := 0; i < len(view.Members) && view.Vacant; i++ {
			view.Members[i].ClientAddr, view.Members[i].TLSAddr = "", ""
		}
	}
	return views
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
		view := n.locate(s, shard)
		view.Slots, view.Epoch = known.SlotsOf(shard.ID), Map{Ranges: known.RangesOf(shard.ID)}.Epoch()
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

// locate returns a shard's view without its slots. It has at least one member.
func (n *Node) locate(s *State, shard Shard) ShardView {
	view := ShardView{ID: shard.ID}
	if shard.ID == s.Self {
		status := n.Host.Status()
		if leader, known := status.Leader(); known && leader.Reachable && leader.ClientAddr != "" {
			view.Members, view.Up = status.Members, status.Serving
		} else {
			view.Members = selfFirst(status)
			view.Members[0].Self = true
		}
		return view
	}
	n.directory.mu.Lock()
	defer n.directory.mu.Unlock()
	w := cmp.Or(n.directory.watches[shard.ID], new(watch))
	view.Members, view.Up = slices.Clone(w.members), w.up && w.members != nil
	view.Vacant = w.replaced || !w.stopped.IsZero() && time.Since(w.stopped) > n.ElectionTimeout
	if view.Members == nil {
		view.Members = storedMembers(shard)
	}
	for i := range view.Members {
		view.Members[i].Reachable = view.Members[i].Reachable && view.Up
	}
	return view
}

// storedMembers is for a shard that has not answered this node. One with an address for clients stands in for its leader.
func storedMembers(shard Shard) (members []route.Member) {
	for _, node := range shard.Nodes {
		members = append(members, route.Member{ID: node.Node, PeerAddr: node.Peer, ClientAddr: node.Client, TLSAddr: node.TLS, Voter: true})
	}
	if i := slices.IndexFunc(members, func(m route.Member) bool { return m.ClientAddr != "" }); i > 0 {
		members[0], members[i] = members[i], members[0]
	} else if members == nil {
		members = make([]route.Member, 1)
	}
	members[0].Leader = true
	return members
}

var (
	errNoOwner = errors.New("the slot has no owner: its shard is lost, or has lost its data")
	errVacant  = errors.New(report.ShardDown)
)

// Foreign reports whether this node can tell, without asking its group, that a slot is not this shard's. After a start
// its copy may be from before the slot moved here, and the old owner would send a client straight back.
func (n *Node) Foreign(at int) bool {
	serving, vetted := n.Host.Status().Serving, n.vetted() // first, so that the state is at least as new
	s, err := n.store.State()
	if err != nil {
		return false
	} else if serving {
		return s.At(at).Owner != s.Self
	}
	owner, answered := n.directory.ownerOf(s, at)
	if owner != s.Self && !answered && !n.settled() {
		n.refresh(s) // that is quicker than waiting for a group that may be down
		owner, answered = n.directory.ownerOf(s, at)
	}
	return owner != s.Self && (vetted || answered)
}

// Redirect returns the node to which a client is sent for a slot that this shard does not serve.
func (n *Node) Redirect(at int) (route.Member, error) {
	s, err := n.store.State()
	if err != nil { // the keyspace is being loaded anew
		return n.Host.Status().Self, nil
	}
	known := n.directory.best(s)
	owner, _ := known.Shard(known.At(at).Owner)
	if owner.Removed || owner.ID == s.Self && n.lacks(s, at) {
		return route.Member{}, errNoOwner
	}
	view := n.locate(s, owner)
	if view.Vacant || view.Members[0].ClientAddr == "" {
		return route.Member{}, errVacant
	}
	return view.Members[0], nil
}

// Removed reports whether this shard has been taken out of its cluster.
func (n *Node) Removed() bool {
	s, err := n.store.State()
	return err == nil && s.self().Removed
}

// lacks reports whether this shard has lost a slot that the others take for its own. Only a leader can tell: a follower may just be behind.
func (n *Node) lacks(s *State, at int) bool {
	now, _ := n.store.State()
	return now == s && s.At(at).Owner != s.Self && (s.Move == nil || !s.Move.Slots.Has(at)) && n.Host.Status().Self.Leader
}
