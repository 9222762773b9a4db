package cluster

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/bloomd-io/bloomd/internal/cluster/slot"
)

// insist sends a request to whichever of some nodes leads, and waits out an election.
func (n *Node) insist(peers func() []string, request *Request) (Reply, error) {
	for deadline := time.Now().Add(2 * n.Patience()); ; time.Sleep(n.tick / 2) {
		reply, err := n.seekLeader(peers(), 2*n.Patience(), request, nil)
		if err == nil && reply.Error != "" {
			return reply, errors.New(reply.Error)
		} else if err == nil || time.Now().After(deadline) || n.life.Err() != nil {
			return reply, err
		}
	}
}

// ask is insist for a shard of the cluster. What it says of the cluster is kept.
func (n *Node) ask(s *State, id ID, request Request) (Reply, error) {
	request.Cluster, request.To = s.Cluster, id
	reply, err := n.insist(func() []string { return n.peersOf(s, id) }, &request)
	if err != nil {
		return reply, fmt.Errorf("shard %.8s: %w", id, err)
	}
	if reply.Map != nil {
		n.hear(s, *reply.Map)
	}
	return reply, nil
}

// announce tells every shard of a map, so that a change of members is known before its command returns.
// A shard that is down hears of it later. It returns how many others than one have stored it.
func (n *Node) announce(m Map, about ID) (told int) {
	var mu sync.Mutex
	var all sync.WaitGroup
	for _, shard := range m.Members() {
		if shard.ID == about {
			continue
		}
		all.Go(func() {
			var peers []string
			for _, node := range shard.Nodes {
				peers = append(peers, node.Peer)
			}
			if _, err := n.insist(func() []string { return peers }, &Request{Op: opLearn, Cluster: m.Cluster, To: shard.ID, Map: &m}); err == nil {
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
	own, err := n.insist(n.ownPeers, &Request{Op: opFound, Address: address})
	if err != nil {
		return "", err
	}
	defer n.seekLeader(n.ownPeers(), n.Patience(), &Request{Op: opAdded, Address: address}, nil) //nolint:errcheck // an invitation also ends by itself
	joined, err := n.insist(func() []string { return []string{address} }, &Request{Op: opJoin, Map: own.Map})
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

var errNoSuchShard = errors.New("the cluster has no such shard or node")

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

// Cancel abandons any move from this shard that has not been decided.
func (n *Node) Cancel() error {
	_, err := n.insist(n.ownPeers, &Request{Op: opCancel})
	return err
}
