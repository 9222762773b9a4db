package replica

import (
	"context"
	"errors"
	"net"
	"net/rpc"
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

// forwardTimeout is the last resort for a forwarded request, which may be a long one.
// The loss of the leader ends it much sooner.
const forwardTimeout = 2 * time.Minute

// A Guest is the session on the leader of a client of another node.
type Guest interface {
	// Run runs what [Work.Encode] made, and returns a reply that is not empty.
	Run(request []byte) []byte
	Close()
}

// The messages of the leader's service. As aliases they count as exported for net/rpc.
type (
	forwardRequest = struct {
		Session uint64
		Work    []byte
	}
	forwardReply = struct {
		Ran, Confirmed bool
		Reply          []byte
	}
	commitRequest = struct {
		Node raft.ServerID
		Term uint64
	}
	// A commitPoint is an entry that was the last committed one at some moment since it was asked for.
	commitPoint = struct{ Index, Term uint64 }
)

// A leader is another node, for as long as this one follows it.
type leader struct {
	node     *Node
	address  raft.ServerAddress
	forget   context.CancelFunc
	requests *link
	commits  *link // a link of their own, so that lookups do not queue behind large requests
	rounds   rounds[commitPoint]
}

// follow is called by Raft when the leader changes.
func (n *Node) follow(id raft.ServerID, address raft.ServerAddress) {
	var next *leader
	if id != "" && id != n.id {
		life, forget := context.WithCancel(n.life)
		dial := func() (net.Conn, error) { return n.dial(serviceLeader, address) }
		next = &leader{node: n, address: address, forget: forget, requests: newLink(life, dial), commits: newLink(life, dial)}
		n.config.Logger.Info("following a leader", "leader", hostOf(address))
	}
	if former := n.leader.Swap(next); former != nil {
		time.AfterFunc(n.config.ElectionTimeout/2, former.forget) // replies may be on their way
	}
}

func (l *leader) commitPoint() (commitPoint, error) {
	return l.rounds.join(func() (commit commitPoint, err error) {
		request := commitRequest{l.node.id, l.node.raft.Load().CurrentTerm()}
		err = l.commits.call(l.node.config.ElectionTimeout*2, "Leader.CommitPoint", request, &commit)
		return commit, err
	})
}

func (c *Client) forward(leader *leader, need Need, work Work) ([]byte, error) {
	line, err := leader.requests.connect()
	if err != nil {
		return nil, errRetry
	}
	if c.guestOn != line {
		c.Close()
		c.guestOn = line
	}
	var reply forwardReply
	err = line.call(forwardTimeout, "Leader.Run", forwardRequest{c.session, work.Encode(line.place)}, &reply)
	switch {
	case err == nil && reply.Confirmed:
		return reply.Reply, nil
	case err == nil && !reply.Ran, errors.Is(err, rpc.ErrShutdown), need != LeaderToEdit:
		return nil, errRetry
	}
	return nil, ErrUncertain
}

// Close ends the client's guest on the leader.
func (c *Client) Close() {
	if line := c.guestOn; line != nil {
		c.guestOn = nil
		go line.call(forwardTimeout, "Leader.Leave", c.session, new(bool)) //nolint:errcheck // a broken line ends its guests too
	}
}

// A host serves one connection of a follower.
type host struct {
	node *Node

	mu     sync.Mutex
	guests map[uint64]Guest // guarded by mu
}

func (n *Node) serveLeader(conn net.Conn) {
	h := &host{node: n, guests: map[uint64]Guest{}}
	serveRPC(conn, "Leader", h)
	for _, guest := range h.guests {
		guest.Close()
	}
}

// Run runs a follower's request, if this node leads.
func (h *host) Run(request forwardRequest, reply *forwardReply) error {
	client := Client{node: h.node}
	reply.Ran = client.runAsLeader(func() { reply.Reply = h.guest(request.Session).Run(request.Work) })
	reply.Confirmed = reply.Ran && client.Confirm()
	return nil
}

func (h *host) guest(session uint64) Guest {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.guests[session] == nil {
		h.guests[session] = h.node.newGuest()
	}
	return h.guests[session]
}

// Leave ends a guest.
func (h *host) Leave(session uint64, _ *bool) error {
	h.mu.Lock()
	guest := h.guests[session]
	delete(h.guests, session)
	h.mu.Unlock()
	if guest != nil {
		guest.Close()
	}
	return nil
}

// CommitPoint tells a follower how far it must have come to answer the lookups that it has received.
func (h *host) CommitPoint(request commitRequest, commit *commitPoint) error {
	n := h.node
	r := n.machine.reign.Load()
	if !r.leads() {
		return errRetry
	}
	before := r.tail.Load()
	n.machine.keys.Sweep()
	if after := r.tail.Load(); after != before && !r.wait(r.leading, after, n.patience) {
		return errRetry
	}
	// Raft's index rather than the machine's, which another follower may be ahead of.
	*commit = commitPoint{n.raft.Load().CommitIndex(), r.term}
	if !r.proof.suffices(request.Node, request.Term) && !r.proof.obtain() {
		return errRetry
	}
	return nil
}
