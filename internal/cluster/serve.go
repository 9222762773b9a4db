package cluster

import (
	"errors"
	"maps"
	"time"

	"github.com/bloomd-io/bloomd/internal/cluster/report"
	"github.com/bloomd-io/bloomd/internal/cluster/slot"
	"github.com/bloomd-io/bloomd/internal/route"
)

// An Op is what a request asks of a shard's leader. All may be repeated.
type Op uint8

// Each comment names the fields of the request that count.
const (
	opMove    Op = iota + 1 // Message
	opPoll                  // Revision, Seen, From, Address, Vetted
	opFound                 // Address
	opJoin                  // Map
	opLearn                 // Map
	opLeave                 // none
	opStart                 // Slots, Target
	opCancel                // none
	opReport                // BySlot
	opAdded                 // Address
	opGiveUp                // Map, Lost
	opReclaim               // Map, Slots
)

// A Request goes to the peer port of a node of any group.
type Request struct {
	Op          Op
	Cluster, To ID // empty for any group

	Message  *Message
	Revision uint64 // the last of which the caller has the map
	Seen     uint64 // the serial of the last attempt that the caller has let in
	Vetted   bool   // the caller has compared its map with the others since it started
	Lost     []ID
	From     ID
	Address  string
	Map      *Map
	Slots    *slot.Set
	Target   ID
	BySlot   bool
}

// OfMove reports whether the request is a message of a move.
func (r *Request) OfMove() bool { return r.Op == opMove }

// A Reply answers a request.
type Reply struct {
	Stranger bool // the node is not of the shard that was meant
	Led      bool // it leads, and the rest is committed. Otherwise there is only Status
	Status   route.Status
	Error    string

	Answer   Answer
	Self     ID
	Revision uint64
	Map      *Map
	Move     *Move
	Taken    int // slots
	Report   *report.Shard
}

// Serve answers a request from a peer.
func (n *Node) Serve(request *Request) (reply Reply) {
	status := n.Host.Status() // first, so that a node that is serving has its state
	s, err := n.store.State()
	if request.To != "" && (err != nil || request.Cluster != s.Cluster || request.To != s.Self) {
		if request.Op == opPoll && request.Vetted {
			n.noteCall(request)
		}
		return Reply{Stranger: true, Status: status}
	}
	if request.Op == opPoll && request.From != "" && err == nil && request.From != s.Self && !s.lost(request.From) {
		n.watch(request.From, request.Address) // it may be new, or all of its nodes may be
	}
	switch {
	case !status.Self.Leader:
	case request.Op == opMove && request.Message != nil:
		reply.Led = n.use(func(m *Machine) bool {
			reply.Answer = m.Handle(request.Message)
			return reply.Answer.NeedsCommit(request.Message)
		})
	case request.Op == opPoll && (err != nil || request.Revision == s.Revision && request.Seen <= s.Revision):
		reply.Led, reply.Revision = true, request.Revision
	default:
		err := n.change(func(m *Machine) error { return n.perform(m, request, status, &reply) })
		if reply.Led = !errors.Is(err, errNotLeading) && !errors.Is(err, route.ErrUnavailable); err != nil {
			reply.Error = err.Error()
		}
	}
	if !reply.Led {
		return Reply{Status: status}
	}
	if reply.Report != nil && request.BySlot {
		n.measure(reply.Report)
	}
	reply.Status = status
	return reply
}

func (n *Node) perform(m *Machine, request *Request, status route.Status, reply *Reply) (err error) {
	self := Shard{ID: ID(status.Group), Nodes: addresses(status, nil)}
	switch op := request.Op; {
	case op == opFound:
		err = n.invite(m, self, request.Address)
	case op == opAdded:
		delete(n.inviting, request.Address)
	case op == opJoin && request.Map != nil:
		err = n.join(m, self, *request.Map)
	case op == opGiveUp && request.Map != nil:
		err = m.GiveUp(*request.Map, request.Lost)
	case op == opReclaim && request.Map != nil && request.Slots != nil:
		reply.Taken, err = m.Reclaim(*request.Map, request.Slots)
	case op == opPoll:
		err = m.SkipTo(request.Seen)
	case op == opLearn && request.Map != nil:
		err = m.Learn(*request.Map)
	case op == opLeave:
		err = m.Leave()
	case op == opStart && request.Slots != nil:
		err = m.Start(request.Slots, request.Target)
	case op == opCancel:
		err = m.Cancel()
	case op == opReport:
		reply.Report = n.describe(m)
		return nil
	default:
		err = errors.New("the request is unknown: the nodes may run different versions")
	}
	if s, stateErr := n.store.State(); stateErr == nil {
		reply.Self, reply.Revision, reply.Map, reply.Move = s.Self, s.Revision, &s.Map, s.Move
	}
	return err
}

// invite founds a cluster, if there is none, to which the group at an address is about to be added.
func (n *Node) invite(m *Machine, self Shard, address string) error {
	if err := n.Refusal(); errors.Is(err, errDisplaced) {
		return err
	}
	err := m.Found(self)
	if err == nil {
		n.inviting[address] = time.Now().Add(6 * n.Patience())
	}
	return err
}

// join refuses while this group is adding another. If two groups each joined the other's cluster, neither would have the slots.
func (n *Node) join(m *Machine, self Shard, cluster Map) error {
	maps.DeleteFunc(n.inviting, func(_ string, until time.Time) bool { return time.Now().After(until) })
	if s, err := n.store.State(); err == nil && s.Cluster != cluster.Cluster && len(n.inviting) > 0 {
		return errors.New("it is adding a shard to a cluster of its own: try again")
	}
	return m.Join(self, cluster)
}
