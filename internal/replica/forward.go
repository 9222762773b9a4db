package replica

import (
	"context"
	"errors"
	"net"
	"net/rpc"
	"sync"
	"time"

	"github.com/bloomd-io/bloomd/internal/replica/consensus"
)

// forwardTimeout is the last resort for a forwarded request, which may be a long one.
// The loss of the leader ends it much sooner.
const forwardTimeout = 2 * time.Minute

// A Guest is the session on the leader of a client of another node.
type Guest interface {
	// Run runs what [Work.Encode] made, and returns a reply that is not empty.
	Run(request []byte) []byte
	// Reserve takes memory for the next request, until Release. If it has waited in vain, it keeps its place
	// for the next call. It returns the reply to a request that can never fit, unless patience is 0.
	Reserve(bytes int64, patience time.Duration) (granted bool, refusal []byte)
	Release()
	Close()
}

// The messages of the leader's service. As aliases they count as exported for net/rpc.
type (
	forwardRequest = struct {
		Session uint64
		Work    []byte // nil if it has been staged
		Memory  int64
	}
	forwardReply = struct {
		Ran, Confirmed bool
		NoMemory       bool // so it has to be staged
		Reply          []byte
	}
)

// A leader is another node, for as long as this one follows it.
type leader struct {
	consensus.Member
	term     uint64
	forget   context.CancelFunc
	requests *link
}

// follow notes who leads.
func (n *Node) follow(status consensus.Status) {
	var next *leader
	member, known := n.transport.locate(status.Leader)
	former := n.leader.Load()
	switch {
	case !known || member.ID == n.id:
	case former != nil && former.ID == member.ID && former.Address == member.Address && former.term == status.Term:
		return
	default:
		life, forget := context.WithCancel(n.life)
		dial := func() (net.Conn, error) { return n.dial(serviceLeader, member) }
		next = &leader{Member: member, term: status.Term, forget: forget, requests: newLink(life, dial)}
		n.config.Logger.Info("following a leader", "leader", member.Address)
	}
	if n.leader.Store(next); former != nil {
		time.AfterFunc(n.config.ElectionTimeout/2, former.forget) // replies may be on their way
	}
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
	encoded := work.Encode(line.place)
	request, reply := forwardRequest{c.session, encoded, work.Memory() + int64(len(encoded))}, forwardReply{}
	for staged := len(encoded) > stagedPiece; ; staged = true {
		if staged {
			if refusal, err := line.stage(c.session, request.Memory, encoded); err != nil {
				return nil, errRetry
			} else if request.Work = nil; refusal != nil {
				return refusal, nil
			}
		}
		reply = forwardReply{}
		if err = line.call(forwardTimeout, "Leader.Run", request, &reply); err != nil || !reply.NoMemory {
			break
		}
	}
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

// forwarded serves one connection of a follower.
type forwarded struct {
	node *Node

	mu     sync.Mutex
	guests map[uint64]*stagedGuest // guarded by mu
}

func (n *Node) serveLeader(conn net.Conn) {
	h := &forwarded{node: n, guests: map[uint64]*stagedGuest{}}
	serveRPC(conn, "Leader", h)
	for _, guest := range h.guests {
		guest.Close()
	}
}

// Run runs a follower's request, if this node leads.
func (h *forwarded) Run(request forwardRequest, reply *forwardReply) error {
	reply.NoMemory = !h.guest(request.Session).admit(request, func(guest Guest, work []byte) {
		client := Client{node: h.node}
		reply.Ran = client.runAsLeader(func() { reply.Reply = guest.Run(work) })
		reply.Confirmed = reply.Ran && client.Confirm()
	})
	return nil
}

func (h *forwarded) guest(session uint64) *stagedGuest {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.guests[session] == nil {
		h.guests[session] = &stagedGuest{guest: h.node.newSession()}
	}
	return h.guests[session]
}

// Leave ends a guest.
func (h *forwarded) Leave(session uint64, _ *bool) error {
	h.mu.Lock()
	guest := h.guests[session]
	delete(h.guests, session)
	h.mu.Unlock()
	if guest != nil {
		guest.Close()
	}
	return nil
}
