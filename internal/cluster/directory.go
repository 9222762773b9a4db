package cluster

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/bloomd-io/bloomd/internal/route"
)

// The directory is what a node has heard from the other shards. It is fresher than the map in
// the log, and has what is not worth logging: who leads, and who answers. No move rests on it.
type directory struct {
	mu      sync.Mutex // guards the rest, and the watches' fields
	heard   Map        // merged from the committed maps of others
	watches map[ID]*watch

	merged    Map // heard, with the state's
	mergedFor *State
}

// A watch polls one other shard.
type watch struct {
	revision uint64         // of the last map from it
	members  []route.Member // as of the last answer. The first leads, or passes requests to whoever will
	up       bool           // the last poll was answered
	replaced bool           // since the last answer, another group has been serving at one of its addresses
	contact  string         // a peer address from which the shard has called

	due    chan struct{}
	polled chan struct{} // closed at the end of the next poll to begin
	ended  bool
}

func sortAddresses(nodes []Address) {
	slices.SortFunc(nodes, func(a, b Address) int { return cmp.Compare(a.Node, b.Node) })
}

func (d *directory) heardMap() Map {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.heard
}

// hear takes another shard's committed map.
func (n *Node) hear(s *State, other Map) {
	n.directory.hear(s, other)
	_ = n.review(false) // Admit gives the error
}

func (d *directory) hear(s *State, other Map) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if other.Cluster != s.Cluster || !other.valid() {
		return
	}
	if d.heard.Cluster != s.Cluster {
		d.heard = other
	}
	d.heard, d.mergedFor = d.heard.merge(other, nil), nil
}

// best returns the most that this node knows of the cluster.
func (d *directory) best(s *State) Map {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.mergedFor != s {
		d.merged, d.mergedFor = s.merge(d.heard, nil), s
	}
	return d.merged
}

// watchAll sees to it that each other member of the cluster is watched, and none that has been removed.
func (n *Node) watchAll(s *State) {
	known := n.directory.best(s)
	for _, shard := range known.Members() {
		if shard.ID != s.Self {
			n.watch(shard.ID, "")
		}
	}
	n.directory.mu.Lock()
	defer n.directory.mu.Unlock()
	for id, w := range n.directory.watches {
		if shard, found := known.Shard(id); shard.Removed || !found && w.contact == "" {
			w.ended = true
			delete(n.directory.watches, id)
		}
	}
}

// watch starts to poll a shard, unless it is polled already. contact may be empty.
func (n *Node) watch(id ID, contact string) {
	d := &n.directory
	d.mu.Lock()
	defer d.mu.Unlock()
	w := d.watches[id]
	if w == nil && n.life.Err() == nil && len(d.watches) < 2*MaxShards {
		w = &watch{up: true, due: make(chan struct{}, 1), polled: make(chan struct{})}
		d.watches[id] = w
		n.running.Go(func() { n.keepWatch(id, w) })
	}
	if w != nil && contact != "" {
		w.contact = contact
	}
}

func (n *Node) keepWatch(id ID, w *watch) {
	for d := &n.directory; n.life.Err() == nil; {
		d.mu.Lock()
		polled, ended := w.polled, w.ended
		w.polled = make(chan struct{})
		d.mu.Unlock()
		pause := n.pollInterval()
		if !ended && !n.poll(id, w) {
			pause = n.retryInterval() // an election may be under way, or an empty group starting in its place
		}
		if close(polled); ended {
			return
		}
		select {
		case <-n.life.Done():
		case <-w.due:
		case <-time.After(pause):
		}
	}
}

func (n *Node) pollInterval() time.Duration { return min(n.ElectionTimeout, 500*time.Millisecond) }

func (n *Node) retryInterval() time.Duration { return n.pollInterval() / 5 }

// poll asks a shard's nodes until one leads, and reports whether one did.
func (n *Node) poll(id ID, w *watch) (led bool) {
	d := &n.directory
	s, err := n.store.State()
	if err != nil {
		return false
	}
	d.mu.Lock()
	request := &Request{Op: opPoll, Cluster: s.Cluster, To: id, Revision: w.revision, Seen: s.Seen[id]}
	d.mu.Unlock()
	if !s.self().Removed {
		request.From, request.Address, request.Vetted = s.Self, n.Host.Status().Self.PeerAddr, n.vetted()
	}
	var follower []route.Member
	var replaced bool
	reply, err := n.seekLeader(n.peersOf(s, id), 2*n.ElectionTimeout, request, func(other Reply) {
		if other.Stranger {
			replaced = replaced || other.Status.Serving
		} else if follower == nil && other.Status.IsMember {
			follower = selfFirst(other.Status)
		}
	})
	if err == nil && reply.Map != nil {
		n.hear(s, *reply.Map)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	switch w.up = err == nil || follower != nil; {
	case err == nil:
		w.members, w.revision = selfFirst(reply.Status), reply.Revision
	case follower != nil:
		w.members = follower
	default:
		w.contact = ""
	}
	w.replaced = !w.up && (w.replaced || replaced)
	return err == nil
}

// selfFirst returns a group's members, with the one that describes it in the leader's place.
func selfFirst(status route.Status) []route.Member {
	members := []route.Member{status.Self}
	for _, member := range status.Members {
		if !member.Self {
			// If it were in reach, the leader would have described the group itself.
			member.Reachable, member.Leader = member.Reachable && !member.Leader, false
			members = append(members, member)
		}
	}
	members[0].Leader, members[0].Self = true, false
	return members
}

// peersOf returns the peer addresses of a shard's nodes, the likeliest leader first.
func (n *Node) peersOf(s *State, id ID) (peers []string) {
	if id == s.Self {
		return n.ownPeers()
	}
	shard, _ := n.directory.best(s).Shard(id)
	n.directory.mu.Lock()
	defer n.directory.mu.Unlock()
	if w := n.directory.watches[id]; w != nil {
		for _, member := range w.members {
			peers = append(peers, member.PeerAddr)
		}
		peers = append(peers, w.contact)
	}
	for _, node := range shard.Nodes {
		peers = append(peers, node.Peer)
	}
	return peers
}

func (n *Node) ownPeers() []string {
	status := n.Host.Status()
	leader, _ := status.Leader()
	return []string{leader.PeerAddr, status.Self.PeerAddr}
}

var errNoLeader = errors.New("it has no leader")

// seekLeader sends a request to each of some nodes, and to any that they name as their leader, until one leads.
// It passes the replies of the others to observe, unless that is nil.
func (n *Node) seekLeader(peers []string, timeout time.Duration, request *Request, observe func(Reply)) (Reply, error) {
	failure := errNoLeader
	for tried := []string{""}; len(peers) > 0 && n.life.Err() == nil; {
		address := peers[0]
		if peers = peers[1:]; slices.Contains(tried, address) {
			continue
		}
		tried = append(tried, address)
		reply, err := n.Host.Call(address, timeout, request)
		if err == nil && !reply.Led && observe != nil {
			observe(reply)
		}
		switch {
		case err != nil:
			failure = err
		case reply.Stranger:
			failure = errors.New("another group is at " + address)
		case reply.Led:
			return reply, nil
		default:
			leader, _ := reply.Status.Leader()
			peers, failure = append([]string{leader.PeerAddr}, peers...), errNoLeader
		}
	}
	return Reply{}, failure
}

// askOnce sends a request to a shard's leader, if it can find one now.
func (n *Node) askOnce(id ID, timeout time.Duration, request *Request) (Reply, error) {
	s, err := n.store.State()
	if err != nil {
		return Reply{}, err
	}
	request.Cluster, request.To = s.Cluster, id
	return n.seekLeader(n.peersOf(s, id), timeout, request, nil)
}

// refresh polls the shards that answered last time, and waits a little for them.
func (n *Node) refresh(s *State) {
	n.watchAll(s)
	var polls []chan struct{}
	n.directory.mu.Lock()
	for _, w := range n.directory.watches {
		select {
		case w.due <- struct{}{}:
		default:
		}
		if w.up {
			polls = append(polls, w.polled)
		}
	}
	n.directory.mu.Unlock()
	timeout := time.After(n.ElectionTimeout / 2)
	for _, polled := range polls {
		select {
		case <-polled:
		case <-timeout:
			return
		}
	}
}
