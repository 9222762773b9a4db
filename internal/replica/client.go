package replica

import (
	"errors"
	"time"

	"github.com/bloomd-io/bloomd/internal/replica/consensus"
	"github.com/bloomd-io/bloomd/internal/route"
)

// errRetry says that nothing was done, and that the request may be tried again.
var errRetry = consensus.ErrNotNow

const (
	retryPause = 10 * time.Millisecond
	// lagTimeout is how long a lookup waits for this node to catch up before it goes to the leader.
	lagTimeout = 100 * time.Millisecond
	// A client that was refused less than refusalPeriod ago is refused again at once.
	// Otherwise each batch of a long pipeline would wait out a timeout of its own.
	refusalPeriod = 100 * time.Millisecond
)

// A Client implements [route.Client].
type Client struct {
	node        *Node
	session     uint64
	forwardedOn *rpcConn // the connection to the leader on which it has a session, or nil

	ticket  consensus.Ticket
	refused time.Time
}

// NewClient returns a client, which must be closed.
func (n *Node) NewClient() route.Client { return &Client{node: n, session: n.sessions.Add(1)} }

// Do implements [route.Client].
func (c *Client) Do(access route.Access, segment route.Segment) (reply []byte, err error) {
	var deadline time.Time
	for {
		if c.runAsLeader(segment.Run) {
			return nil, nil
		}
		if c.ticket.Leadership() != nil {
			return nil, route.ErrConfirmFirst
		}
		if deadline.IsZero() {
			deadline = time.Now()
			if deadline.Sub(c.refused) > refusalPeriod {
				deadline = deadline.Add(c.node.requestTimeout)
			}
		}
		changed := c.node.changed.Next()
		if reply, err = c.runAsFollower(access, segment); !errors.Is(err, errRetry) {
			return reply, err
		}
		if time.Now().After(deadline) || c.node.ctx.Err() != nil {
			c.refused = time.Now()
			return nil, route.ErrUnavailable
		}
		select {
		case <-changed:
		case <-time.After(retryPause):
		}
	}
}

func (c *Client) runAsLeader(run func()) bool {
	return (c.ticket.Leadership() != nil || !c.node.stalled()) && c.node.raft().RunAsLeader(&c.ticket, run)
}

func (c *Client) runAsFollower(access route.Access, segment route.Segment) ([]byte, error) {
	n, r := c.node, c.node.raft()
	leader := n.leader.Load()
	if leader == nil {
		return nil, errRetry
	}
	if access == route.Read && r.Loaded() && !n.lagging.Load() {
		if !r.HasRead(&c.ticket) && !c.catchUp(leader) {
			return nil, errRetry
		}
		if r.RunAsFollower(&c.ticket, segment.Run) {
			return nil, nil
		}
	}
	c.ticket.Close() // later lookups need a new ReadIndex, to see what this request does
	return c.forward(leader, access, segment)
}

// catchUp reports whether a ReadIndex was answered, and then waits a little for this node to get that far.
func (c *Client) catchUp(leader *leader) bool {
	n, r := c.node, c.node.raft()
	answered := n.readIndex(&c.ticket, 2*n.config.ElectionTimeout, func() bool { return n.leader.Load() == leader })
	if answered {
		n.await(r.Applying(), lagTimeout, func() bool { return r.CaughtUp(&c.ticket) })
	}
	return answered
}

// CatchUp implements [route.Client].
func (c *Client) CatchUp() {
	if leader := c.node.leader.Load(); leader != nil {
		c.catchUp(leader) // if that fails for long, watch flushes the watchers
	}
}

// Confirm implements [route.Client].
func (c *Client) Confirm() bool {
	n, t := c.node, &c.ticket
	defer t.Close()
	l := t.Leadership()
	if l == nil {
		return true
	}
	if t.Committed() == consensus.Pending {
		if !t.NeedsRead() {
			n.proposals.waiting.Add(1)
		}
		n.proposals.due.Wake()
	}
	return (!t.NeedsRead() || n.readIndex(t, n.requestTimeout, l.Active)) && n.awaitOutcome(l, t.Outcome)
}
