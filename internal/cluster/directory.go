package cluster

import (
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/bloomd-io/bloomd/internal/notify"
	"github.com/bloomd-io/bloomd/internal/route"
	"github.com/bloomd-io/bloomd/internal/socket"
)

// The directory is what a node knows of the other shards, with what is not worth logging: who leads, and who answers.
type directory struct {
	mu      sync.Mutex // guards the rest, and the watches' fields
	heard   Heard
	watches map[ID]*watch
}

// A watch polls one other shard.
type watch struct {
	revision uint64         // of the last map from it
	members  []route.Member // as of the last answer. The first leads, or passes requests to whoever will
	up       bool           // the last poll was answered
	replaced bool           // since the last answer, another group has been serving at one of its addresses
	stopped  time.Time      // since when nothing has listened at any of them; zero if something has, or may have
	progress Progress
	contact  string // a peer address from which the shard has called

	due    notify.Wakeup
	polled chan struct{} // closed at the end of the next poll to begin
	ended  bool
}

// hear lets add record what another shard has said.
func (n *Node) hear(add func(*Heard)) {
	n.directory.mu.Lock()
	add(&n.directory.heard)
	n.directory.mu.Unlock()
	_ = n.review(false) // Admit gives the error
}

// These six are those of [Heard], under the lock.

func (d *directory) hints() Map {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.heard.Hints()
}

func (d *directory) best(s *State) Map {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.heard.Best(s)
}

func (d *directory) ownerOf(s *State, at int) (owner ID, answered bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.heard.OwnerOf(s, at)
}

func (d *directory) heardFromAll(s *State) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.heard.FromAll(s)
}

func (d *directory) informs(s *State) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.heard.Informs(s)
}

func (d *directory) supersedes(s *State) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.heard.Supersedes(s)
}

func (d *directory) progressOf(id ID) Progress {
	d.mu.Lock()
	defer d.mu.Unlock()
	if w := d.watches[id]; w != nil {
		return w.progress
	}
	return Progress{}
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
		w = &watch{up: true, due: notify.NewWakeup(), polled: make(chan struct{})}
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
	request := s.Poll(d.best(s), id)
	d.mu.Lock()
	request.Revision = w.revision
	d.mu.Unlock()
	if !s.self().Removed && n.runsShard() {
		request.From, request.Address, request.Settled = s.Self, n.Host.Status().Self.PeerAddr, n.settled()
	}
	var follower []route.Member
	replaced, stopped := false, true
	reply, err := n.seekLeader(n.peersOf(s, id), 2*n.ElectionTimeout, request, func(other Reply, err error) {
		if stopped = stopped && nothingListens(err); other.Stranger {
			replaced = replaced || other.Status.Serving
		} else if follower == nil && other.Status.IsMember {
			follower = selfFirst(other.Status)
		}
	})
	if err == nil {
		n.noteProgress(reply.Caller)
		n.hear(func(h *Heard) { h.AddAnswer(s, reply) })
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	switch w.up = err == nil || follower != nil; {
	case err == nil:
		if w.members, w.revision = selfFirst(reply.Status), reply.Revision; reply.Vetted {
			w.progress = Progress{ID(reply.Status.Group), reply.Status.Self.Index}
		}
	case follower != nil:
		w.members = follower
	default:
		w.contact = ""
	}
	w.replaced = !w.up && (w.replaced || replaced)
	if w.up || !stopped {
		w.stopped = time.Time{}
	} else if w.stopped.IsZero() {
		w.stopped = time.Now()
	}
	return err == nil
}

// nothingListens tells a call to a process that has gone from one that is not answered. A proxy in front of that takes the connection, and closes it.
func nothingListens(err error) bool {
	return socket.IsRefused(err) || socket.IsReset(err) || errors.Is(err, io.EOF)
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
	return append(peers, shard.peers()...)
}

func (n *Node) ownPeers() []string {
	status := n.Host.Status()
	leader, _ := status.Leader()
	return []string{leader.PeerAddr, status.Self.PeerAddr}
}

var errNoLeader = errors.New("it has no leader")

// seekLeader sends a request to each of some nodes, and to any that they name as their leader, until one leads.
// It passes what the others reply, or their errors, to observe, unless that is nil.
func (n *Node) seekLeader(peers []string, timeout time.Duration, request *Request, observe func(Reply, error)) (Reply, error) {
	failure := errNoLeader
	for tried := []string{""}; len(peers) > 0 && n.life.Err() == nil; {
		address := peers[0]
		if peers = peers[1:]; slices.Contains(tried, address) {
			continue
		}
		tried = append(tried, address)
		reply, err := n.Host.Call(address, timeout, request)
		if !reply.Led && observe != nil {
			observe(reply, err)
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
	return n.seekLeader(n.peersOf(s, id), timeout, request.to(n.directory.best(s), id), nil)
}

// refresh polls the shards that answered last time, and waits a little for them.
func (n *Node) refresh(s *State) {
	n.watchAll(s)
	var polls []chan struct{}
	n.directory.mu.Lock()
	for _, w := range n.directory.watches {
		if w.due.Wake(); w.up {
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
