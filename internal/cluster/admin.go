package cluster

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/bloomd-io/bloomd/internal/cluster/report"
	"github.com/bloomd-io/bloomd/internal/cluster/slot"
)

// callLeader sends a request to whichever of some nodes leads, and waits out an election.
func (n *Node) callLeader(peers func() []string, request *Request) (Reply, error) {
	for deadline := time.Now().Add(2 * n.Patience()); ; time.Sleep(n.tick / 2) {
		reply, err := n.seekLeader(peers(), 2*n.Patience(), request, nil)
		if err == nil && reply.Error != "" {
			return reply, errors.New(reply.Error)
		} else if err == nil || time.Now().After(deadline) || n.life.Err() != nil {
			return reply, err
		}
	}
}

// ask is callLeader for a shard of the cluster, and keeps the map in its reply.
func (n *Node) ask(s *State, id ID, request Request) (Reply, error) {
	reply, err := n.callLeader(func() []string { return n.peersOf(s, id) }, request.to(n.directory.best(s), id))
	if err != nil {
		return reply, fmt.Errorf("shard %.8s: %w", id, err)
	}
	if reply.Map != nil {
		n.hear(func(h *Heard) { h.Add(s, *reply.Map) })
	}
	return reply, nil
}

// announce tells every shard of a map, so that a change of members is known before its command returns.
// A shard that is down hears of it later. It leaves out the shard that the change is about, and returns how many have stored it.
func (n *Node) announce(m Map, about ID) (told int) {
	var mu sync.Mutex
	var all sync.WaitGroup
	for _, shard := range m.Members() {
		if shard.ID == about {
			continue
		}
		all.Go(func() {
			if _, err := n.callLeader(shard.peers, Request{Op: opLearn, Map: &m}.to(m, shard.ID)); err == nil {
				mu.Lock()
				defer mu.Unlock()
				told++
			}
		})
	}
	all.Wait()
	return told
}

// AddShard joins the empty group of the node at a peer address to this one's cluster, and returns the new shard's id.
func (n *Node) AddShard(address string) (ID, error) {
	own, err := n.callLeader(n.ownPeers, &Request{Op: opFound, Address: address})
	if err != nil {
		return "", err
	}
	defer n.seekLeader(n.ownPeers(), n.Patience(), &Request{Op: opAdded, Address: address}, nil) //nolint:errcheck // an invitation also ends by itself
	joined, err := n.callLeader(func() []string { return []string{address} }, &Request{Op: opJoin, Map: own.Map})
	switch {
	case err != nil:
		return "", fmt.Errorf("the group at %s: %w", address, err)
	case joined.Self == own.Self:
		return "", fmt.Errorf("%s is a node of this very group", address)
	case n.announce(*joined.Map, joined.Self) == 0:
		return "", errors.New("no shard could store the change: try again")
	}
	return joined.Self, nil
}

var errNoSuchShard = errors.New(report.NoSuchShard)

// find returns the state, and the member of the cluster that has an id, or a node of that id.
func (n *Node) find(name string) (*State, ID, error) {
	s, err := n.freshState()
	if err != nil {
		return nil, "", err
	}
	for _, shard := range n.directory.best(s).Shards {
		if string(shard.ID) == name || slices.ContainsFunc(shard.Nodes, func(node Address) bool { return node.Node == name }) {
			return s, shard.ID, nil
		}
	}
	return nil, "", errNoSuchShard
}

// RemoveShard takes a shard that has no slots out of the cluster.
func (n *Node) RemoveShard(name string) error {
	s, id, err := n.find(name)
	if err != nil {
		return err
	}
	left, err := n.ask(s, id, Request{Op: opLeave})
	if err == nil && n.announce(*left.Map, id) == 0 {
		return errors.New("no other shard could store the change: try again")
	}
	return err
}

// Migrate begins a move of slots, all of which one shard owns, to another.
func (n *Node) Migrate(slots *slot.Set, to string) error {
	s, target, err := n.find(to)
	if err == nil {
		_, err = n.ask(s, n.directory.best(s).At(slots.Next(0)).Owner, Request{Op: opStart, Slots: slots, Target: target})
	}
	return err
}

// Cancel abandons the move from this shard or to it, unless that has been decided.
func (n *Node) Cancel() error {
	s, _ := n.freshState()
	if s == nil {
		return nil
	}
	own, err := n.ask(s, s.Self, Request{Op: opCancel})
	if err == nil && own.Move != nil && own.Move.Target == s.Self {
		_, err = n.ask(s, own.Move.Source, Request{Op: opCancel, Target: s.Self})
	}
	return err
}

// Reclaim gives up some shards, each named by its id or eight or more of its first characters, and gives an owner
// to each slot that has none. It returns how many those were. All other shards have to answer, and none of those named may.
func (n *Node) Reclaim(names []string) (taken int, err error) {
	s, err := n.freshState()
	if err != nil {
		return 0, err
	}
	lost, err := n.confirmLost(s, names)
	if err != nil {
		return 0, err
	}
	final, taken, err := Reclaim(func(id ID, request Request) (Reply, error) { return n.ask(s, id, request) }, n.directory.best(s), lost)
	if err == nil {
		n.announce(final, "")
	}
	return taken, err
}

// confirmLost returns the ids of the shards named, but for any that are out of the cluster already.
func (n *Node) confirmLost(s *State, names []string) (lost []ID, err error) {
	shards := n.directory.best(s).Shards
	for _, name := range names {
		i := slices.IndexFunc(shards, func(shard Shard) bool {
			return len(name) >= report.ShortID && strings.HasPrefix(string(shard.ID), name)
		})
		if i < 0 {
			return nil, errNoSuchShard
		} else if shards[i].Removed {
			continue
		}
		id := shards[i].ID
		if _, answers := n.probe(s, id, n.peersOf(s, id)); answers {
			return nil, fmt.Errorf("shard %.8s is not lost, since a node of it answers: rebuild the shard from that node, or stop it", id)
		}
		lost = append(lost, id)
	}
	return lost, nil
}
