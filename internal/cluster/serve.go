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
	opPoll                  // Revision, Seen, From, Address, Settled
	opFound                 // Address
	opJoin                  // Map
	opLearn                 // Map
	opLeave                 // none
	opStart                 // Slots, Target
	opCancel                // Target, which is empty for any
	opReport                // BySlot
	opAdded                 // Address
	opReclaim               // Map, Slots
	opVouch                 // none. It fails unless the leader may serve
)

// A Request goes to the peer port of a node of any group.
type Request struct {
	Op          Op
	Cluster, To ID // empty for any group
	// Group runs that shard as of Version, as far as the caller knows. An earlier group must not answer in its place.
	Group   ID
	Version uint64

	Message  *Message
	Revision uint64 // the last of which the caller has the map
	Seen     uint64 // the serial of the last attempt that the caller has let in
	Settled  bool   // the caller has had the time to compare its map with the others since it started
	From     ID
	Address  string
	Map      *Map
	Slots    *slot.Set
	Target   ID
	BySlot   bool
}

// OfMove reports whether the request is a message of a move.
func (r *Request) OfMove() bool { return r.Op == opMove }

func (r *Request) isFor(s *State) bool {
	self := s.self()
	return r.Cluster == s.Cluster && r.To == s.Self && (r.Group == self.Group || r.Version < self.Version)
}

// to returns the request for a shard of a cluster.
func (r Request) to(cluster Map, id ID) *Request {
	shard, _ := cluster.Shard(id)
	r.Cluster, r.To, r.Group, r.Version = cluster.Cluster, id, shard.Group, shard.Version
	return &r
}

// Poll returns the request for another shard's map, of which known is the best.
func (s *State) Poll(known Map, id ID) *Request {
	return Request{Op: opPoll, Seen: s.Seen[id]}.to(known, id)
}

// A Reply answers a request.
type Reply struct {
	Stranger bool // the node is not of the shard that was meant
	Led      bool // it leads, and the rest is committed. Otherwise there is only Status
	Status   route.Status
	Error    string
	Vetted   bool     // see [admission]
	Caller   Progress // of the shard that polls, when that last answered this node as a vetted one

	Answer   Answer
	Self     ID
	Revision uint64
	Map      *Map
	Move     *Move
	Taken    int // slots
	Report   *report.Shard
}

// A Progress is how much of its log a group has applied.
type Progress struct {
	Group ID
	Index uint64
}

// Serve answers a request from a peer.
func (n *Node) Serve(request *Request) (reply Reply) {
	status := n.Host.Status() // first, so that a node that is serving has its state
	s, err := n.store.State()
	if request.To != "" && (err != nil || !request.isFor(s) || s.standing(ID(status.Group)) != nil) {
		if request.Op == opPoll {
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
			reply.Answer = m.Handle(request.Message, n.informed())
			return reply.Answer.NeedsCommit(request.Message)
		})
	case request.Op == opPoll && (err != nil || request.Revision == s.Revision && request.Seen <= s.Revision):
		reply.Led, reply.Revision = true, request.Revision
	default:
		err := n.change(func(m *Machine) (err error) {
			reply, err = n.perform(m, request, status)
			return err
		})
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
	reply.Status, reply.Vetted, reply.Caller = status, n.vetted(), n.directory.progressOf(request.From)
	return reply
}

// perform is [Machine.Perform], and adds the requests that need the node.
func (n *Node) perform(m *Machine, request *Request, status route.Status) (Reply, error) {
	var err error
	if s, _ := n.store.State(); s != nil && (request.Op == opFound || request.Op == opJoin) {
		err = s.standing(ID(status.Group))
	}
	switch op := request.Op; {
	case errors.Is(err, errUnclaimed):
		n.claimOrdered.Store(true)
		return Reply{}, errNotLeading // so that the caller comes again
	case err != nil:
	case op == opFound:
		err = n.invite(m, shardOf(status), request.Address)
	case op == opAdded:
		delete(n.inviting, request.Address)
	case op == opJoin && request.Map != nil:
		err = n.join(m, shardOf(status), *request.Map)
	case op == opVouch:
		return Reply{}, n.Admit()
	case op == opReport:
		return Reply{Report: n.describe(m)}, nil
	default:
		return m.Perform(request)
	}
	return m.reply(), err
}

// Perform carries out a request, and replies with the state after it. The reply may leave only once that is committed.
func (m *Machine) Perform(request *Request) (Reply, error) {
	var taken int
	var err error
	switch op := request.Op; {
	case op == opPoll:
		err = m.skipTo(request.Seen)
	case op == opLearn && request.Map != nil:
		err = m.Learn(*request.Map)
	case op == opLeave:
		err = m.Leave()
	case op == opStart && request.Slots != nil:
		err = m.Start(request.Slots, request.Target)
	case op == opCancel:
		err = m.Cancel(request.Target)
	case op == opReclaim && request.Map != nil && request.Slots != nil:
		taken, err = m.reclaim(*request.Map, request.Slots)
	default:
		err = errors.New("the request is unknown: the nodes may run different versions")
	}
	reply := m.reply()
	reply.Taken = taken
	return reply, err
}

func (m *Machine) reply() Reply {
	s, err := m.store.State()
	if err != nil {
		return Reply{}
	}
	return Reply{Self: s.Self, Revision: s.Revision, Map: &s.Map, Move: s.Move}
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

// join refuses while this group is adding another: if each joined the other's cluster, neither would have the slots.
func (n *Node) join(m *Machine, self Shard, cluster Map) error {
	maps.DeleteFunc(n.inviting, func(_ string, until time.Time) bool { return time.Now().After(until) })
	s, _ := n.store.State()
	stranger := s == nil || s.Cluster != cluster.Cluster
	if stranger && len(n.inviting) > 0 {
		return errors.New("it is adding a shard to a cluster of its own: try again")
	}
	err := m.Join(self, cluster)
	if err == nil && stranger {
		n.setVetted() // it has no slots that it could have handed over
	}
	return err
}
