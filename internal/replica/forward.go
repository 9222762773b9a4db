package replica

import (
	"context"
	"errors"
	"net"
	"net/rpc"
	"sync"
	"time"

	"github.com/bloomd-io/bloomd/internal/lease"
	"github.com/bloomd-io/bloomd/internal/replica/consensus"
	"github.com/bloomd-io/bloomd/internal/route"
)

// forwardTimeout is the last resort for a forwarded request, which may be a long one.
// The loss of the leader ends it much sooner.
const forwardTimeout = 2 * time.Minute

// The messages of the leader's service. As aliases they count as exported for net/rpc.
type (
	forwardRequest = struct {
		Session uint64
		Work    []byte // nil if it has been staged
		Memory  int64
	}
	forwardReply = struct {
		Ran, Confirmed bool
		NoMemory       bool // it has not run for lack of memory, and has to be staged
		Mirrors        bool // mirrors have yet to confirm it: see Client.awaitMirrors
		Reply          []byte
	}
)

// A leader is another node, for as long as this one follows it.
type leader struct {
	consensus.Member
	term     uint64
	cancel   context.CancelFunc
	requests *link
}

// follow sets n.leader from the replica's status.
func (n *Node) follow(status consensus.Status) {
	var next *leader
	member, known := n.transport.locate(status.Leader)
	former := n.leader.Load()
	switch {
	case !known || member.ID == n.id():
	case former != nil && former.ID == member.ID && former.Address == member.Address && former.term == status.Term:
		return
	default:
		ctx, cancel := context.WithCancel(n.ctx)
		dial := func() (net.Conn, error) { return n.dial(serviceLeader, member) }
		next = &leader{Member: member, term: status.Term, cancel: cancel, requests: newLink(ctx, dial)}
		n.config.Logger.Info("following a leader", "leader", member.Address)
	}
	if n.leader.Store(next); former != nil {
		time.AfterFunc(n.config.ElectionTimeout/2, former.cancel) // replies may be on their way
	}
}

// forward has the leader run a segment. It returns errRetry only if that is safe: for a read, or a write that has not run.
func (c *Client) forward(leader *leader, access route.Access, segment route.Segment) ([]byte, error) {
	conn, err := leader.requests.connect()
	if err != nil {
		return nil, errRetry
	}
	if c.forwardedOn != conn {
		c.Close()
		c.forwardedOn = conn
	}
	encoded := segment.Encode(conn.place)
	request, reply := forwardRequest{c.session, encoded, segment.Memory() + int64(len(encoded))}, forwardReply{}
	for staged := len(encoded) > stagedPiece; ; staged = true {
		if staged {
			if refusal, err := conn.stage(c.session, request.Memory, encoded); err != nil {
				return nil, errRetry
			} else if request.Work = nil; refusal != nil {
				return refusal, nil
			}
		}
		reply = forwardReply{}
		if err = conn.call(forwardTimeout, "Leader.Run", request, &reply); err != nil || !reply.NoMemory {
			break
		}
	}
	switch {
	case err == nil && reply.Confirmed:
		if reply.Mirrors {
			c.awaitMirrors(conn)
		}
		return reply.Reply, nil
	case err == nil && !reply.Ran, errors.Is(err, rpc.ErrShutdown), access != route.Write:
		return nil, errRetry
	}
	return nil, route.ErrUncertain
}

// awaitMirrors waits until no mirror can deny a write that is committed. If the leader does not say so,
// it waits for lease.Terms.Hold, by when every lease that was granted without the write has ended.
func (c *Client) awaitMirrors(conn *rpcConn) {
	over := time.NewTimer(lease.Standard.Hold)
	defer over.Stop()
	released := make(chan struct{})
	go func() {
		var confirmed bool
		if conn.call(forwardTimeout, "Leader.AwaitMirrors", c.session, &confirmed) == nil && confirmed {
			close(released)
		}
	}()
	select {
	case <-released:
	case <-over.C:
	}
}

// Close ends the client's session on the leader.
func (c *Client) Close() {
	if conn := c.forwardedOn; conn != nil {
		c.forwardedOn = nil
		go conn.call(forwardTimeout, "Leader.Leave", c.session, new(bool)) //nolint:errcheck // a broken connection ends its sessions too
	}
}

// leaderService serves one connection of a follower.
type leaderService struct {
	node *Node

	mu       sync.Mutex
	sessions map[uint64]*stagedSession // guarded by mu
}

func (n *Node) serveLeader(conn net.Conn) {
	h := &leaderService{node: n, sessions: map[uint64]*stagedSession{}}
	serveRPC(conn, "Leader", h)
	for _, session := range h.sessions {
		session.Close()
	}
}

// Run runs a follower's request, if this node leads.
func (h *leaderService) Run(request forwardRequest, reply *forwardReply) error {
	reply.NoMemory = !h.session(request.Session).admit(request, func(session route.ForwardedSession, work []byte) {
		client := Client{node: h.node}
		reply.Ran = client.runAsLeader(func() { reply.Reply = session.Run(work) })
		if reply.Confirmed = reply.Ran && client.Confirm(); reply.Confirmed {
			// Wait only briefly. After a change of leader the follower soon closes this connection, and the reply would be lost.
			reply.Mirrors = !session.AwaitMirrors(min(h.node.config.ElectionTimeout, lease.Standard.Hold) / 8)
			reply.Reply = session.Finish(reply.Reply)
		}
	})
	return nil
}

// AwaitMirrors waits until no mirror can deny a session's last request.
func (h *leaderService) AwaitMirrors(id uint64, released *bool) error {
	h.mu.Lock()
	g := h.sessions[id]
	h.mu.Unlock()
	*released = g != nil && g.awaitMirrors()
	return nil
}

func (h *leaderService) session(id uint64) *stagedSession {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.sessions[id] == nil {
		h.sessions[id] = &stagedSession{session: h.node.newSession()}
	}
	return h.sessions[id]
}

// Leave ends a session.
func (h *leaderService) Leave(id uint64, _ *bool) error {
	h.mu.Lock()
	session := h.sessions[id]
	delete(h.sessions, id)
	h.mu.Unlock()
	if session != nil {
		session.Close()
	}
	return nil
}
