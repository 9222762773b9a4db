package replica

import (
	"errors"
	"time"
)

// The errors of requests.
var (
	// ErrUnavailable means that nothing was changed.
	ErrUnavailable = errors.New("this node cannot reach a majority of its group")
	// ErrUncertain means that a change may have been made, or may still be.
	ErrUncertain = errors.New("the group did not confirm this write, which may or may not take effect")
	// ErrConfirmFirst means that nothing was run, and that the batch so far must be confirmed before more can be.
	ErrConfirmFirst = errors.New("the leader has changed")

	errRetry = errors.New("not now")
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
}

// A Client is one connection's way to the group. It calls Do for each stretch of
// a batch of requests, all of which have arrived, and then Confirm.
// It is not safe for concurrent use.
type Client struct {
	node    *Node
	session uint64
	guestOn *line // where it has a guest

	// The batch has run on a leader's keyspace, which went from record arrived to seen meanwhile.
	reign         *reign
	arrived, seen uint64
	// A follower's keyspace is recent enough for the batch once it has applied floor, unless it
	// has been loaded anew: a snapshot is exact only with the entries that were committed while it was made.
	floor, loads uint64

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
		if c.reign != nil {
			return nil, ErrConfirmFirst
		}
		if deadline.IsZero() {
			deadline = time.Now()
			if deadline.Sub(c.refused) > refusalMemory {
				deadline = deadline.Add(c.node.patience)
			}
		}
		changed := c.node.changed.next()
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
	m := c.node.machine
	r := m.reign.Load()
	if !r.leads() || c.reign != nil && c.reign != r {
		return false
	}
	m.gate.RLock()
	defer m.gate.RUnlock()
	if !r.leads() || !m.whole.Load() {
		return false
	}
	if c.reign == nil {
		if r.passengers.Add(1); r.handing.Load() || r.stalled(c.node.patience) {
			r.alight()
			return false
		}
		c.reign, c.arrived = r, r.tail.Load()
	}
	run()
	m.keys.Sweep() // what the commands saw as expired must be so on every node
	c.seen = r.tail.Load()
	return true
}

func (r *reign) alight() {
	if r.passengers.Add(-1) == 0 && r.handing.Load() {
		r.progress.fire()
	}
}

func (c *Client) runAsFollower(need Need, work Work) ([]byte, error) {
	m, leader := c.node.machine, c.node.leader.Load()
	if leader == nil {
		return nil, errRetry
	}
	if need == AnyNode && m.whole.Load() && !c.node.lagging.Load() {
		if c.floor == 0 && c.catchUp(leader) != nil {
			return nil, errRetry
		}
		if c.runCaughtUp(work.Run) {
			return nil, nil
		}
	}
	c.floor = 0
	return c.forward(leader, need, work)
}

func (c *Client) catchUp(leader *leader) error {
	m := c.node.machine
	loads := m.loads.Load()
	commit, err := leader.commitPoint()
	if err == nil {
		c.floor, c.loads = commit.Index, loads
		m.progress.await(c.node.life, lagPatience, func() bool { return m.reach(commit) })
	}
	return err
}

// CatchUp waits a little for this node to apply what the leader has done, so that its watchers have heard of it.
func (c *Client) CatchUp() {
	if leader := c.node.leader.Load(); leader != nil {
		_ = c.catchUp(leader) // a node that stays behind flushes its watchers
	}
}

func (c *Client) runCaughtUp(run func()) bool {
	m := c.node.machine
	m.gate.RLock()
	defer m.gate.RUnlock()
	ready := m.whole.Load() && m.reign.Load() == nil && m.loads.Load() == c.loads && m.index.Load() >= c.floor
	if ready {
		run()
	}
	return ready
}

// Confirm ends a batch. If it returns false, the replies of all that Do has run
// here are void: they may come from a deposed leader, or from changes that are lost.
func (c *Client) Confirm() bool {
	r := c.reign
	c.reign, c.floor = nil, 0
	if r == nil {
		return true
	}
	defer r.alight()
	// The commit of a record made after the batch arrived is itself the proof of leadership.
	return (c.seen > c.arrived || r.proof.obtain()) && r.wait(c.node.life, c.seen, c.node.patience)
}
