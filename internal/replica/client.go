package replica

import (
	"errors"
	"time"

	"github.com/bloomd-io/bloomd/internal/replica/consensus"
)

// The errors of requests.
var (
	// ErrUnavailable means that nothing was changed.
	ErrUnavailable = errors.New("this node cannot reach a majority of its group")
	// ErrUncertain means that a change may have been made, or may still be.
	ErrUncertain = errors.New("the group did not confirm this write, which may or may not take effect")
	// ErrConfirmFirst means that nothing was run, and that the batch so far must be confirmed before more can be.
	ErrConfirmFirst = errors.New("the leader has changed")

	errRetry = consensus.ErrNotNow
)

const (
	retryPause = 10 * time.Millisecond
	// lagPatience is how long a lookup waits for this node to catch up before it goes to the leader.
	lagPatience = 100 * time.Millisecond
	// A client that was refused this recently is not kept waiting again: it has a long pipeline.
	refusalMemory = 100 * time.Millisecond
)

// A Need says where commands can run.
type Need uint8

// The needs, in rising order.
const (
	AnyNode      Need = iota // they only read
	Leader                   // they only read, but state that the leader alone has
	LeaderToEdit             // they may write, so they are never sent twice
)

// A Place tells apart the sessions in which a client's commands have run: state left in one is not in another.
type Place uint64

// Here is the place of the client's own session.
const Here Place = 0

// Work is a stretch of commands, of which [Client.Do] calls one function.
type Work interface {
	// Run runs them on this node's keyspace. It must not wait for the group.
	Run()
	// Encode returns them as a request for a [Guest]. It may be called more than once.
	Encode(Place) []byte
	// Memory returns what they take on the leader, beside that request.
	Memory() int64
}

// A Client is one connection's way to the group. It calls Do for each stretch of
// a batch of requests, all of which have arrived, and then Confirm.
// It is not safe for concurrent use.
type Client struct {
	node    *Node
	session uint64
	guestOn *line // where it has a guest

	ticket  consensus.Ticket
	refused time.Time
}

// NewClient returns a client, which must be closed.
func (n *Node) NewClient() *Client { return &Client{node: n, session: n.sessions.Add(1)} }

// Do has the work done: here, and then it returns nil, or by the leader, whose reply it returns.
// It waits out an election.
func (c *Client) Do(need Need, work Work) (reply []byte, err error) {
	var deadline time.Time
	for {
		if c.runAsLeader(work.Run) {
			return nil, nil
		}
		if c.ticket.Leadership() != nil {
			return nil, ErrConfirmFirst
		}
		if deadline.IsZero() {
			deadline = time.Now()
			if deadline.Sub(c.refused) > refusalMemory {
				deadline = deadline.Add(c.node.patience)
			}
		}
		changed := c.node.changed.Next()
		if reply, err = c.runAsFollower(need, work); !errors.Is(err, errRetry) {
			return reply, err
		}
		if time.Now().After(deadline) || c.node.life.Err() != nil {
			c.refused = time.Now()
			return nil, ErrUnavailable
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

func (c *Client) runAsFollower(need Need, work Work) ([]byte, error) {
	n, r := c.node, c.node.raft()
	leader := n.leader.Load()
	if leader == nil {
		return nil, errRetry
	}
	if need == AnyNode && r.Loaded() && !n.lagging.Load() {
		if !r.HasRead(&c.ticket) && !c.catchUp(leader) {
			return nil, errRetry
		}
		if r.RunAsFollower(&c.ticket, work.Run) {
			return nil, nil
		}
	}
	c.ticket.Close() // later lookups must see what is done now
	return c.forward(leader, need, work)
}

// catchUp reports whether a ReadIndex was answered, and then waits a little for this node to get that far.
func (c *Client) catchUp(leader *leader) bool {
	n, r := c.node, c.node.raft()
	answered := n.readIndex(&c.ticket, 2*n.config.ElectionTimeout, func() bool { return n.leader.Load() == leader })
	if answered {
		n.await(r.Applying(), lagPatience, func() bool { return r.CaughtUp(&c.ticket) })
	}
	return answered
}

// CatchUp waits a little for this node to apply what the leader has done, so that its watchers have heard of it.
func (c *Client) CatchUp() {
	if leader := c.node.leader.Load(); leader != nil {
		c.catchUp(leader) // a node that stays behind flushes its watchers
	}
}

// Confirm ends a batch. If it returns false, the replies of all that Do has run
// here are void: they may come from a leader that had been replaced, or from changes that are lost.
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
		n.proposals.due.wake()
	}
	return (!t.NeedsRead() || n.readIndex(t, n.patience, l.Active)) && n.awaitOutcome(l, t.Outcome)
}
