package consensus

import (
	"fmt"
	"slices"

	"github.com/bloomd-io/bloomd/internal/cluster"
	"github.com/bloomd-io/bloomd/internal/cluster/slot"
)

// simStep is small enough for a filter to take several portions.
const simStep = 64

// A simShard is a simulated group in a cluster. It does for its machines what cluster.Node does.
type simShard struct {
	*simulation
	id        cluster.ID
	cluster   *simCluster
	machines  []*simMachine // by node
	waits     []*simWait
	committed *cluster.State // the latest that is known to be
	outage    *simOutage     // nil while it is well
	restored  bool           // it has been put back from a copy
	faultsEnd int64          // while faults are being injected
}

// A simMachine is that of one leadership.
type simMachine struct {
	*cluster.Machine
	leadership *Leadership
	store      *cluster.Store
	sending    *cluster.Message // it waits for its commit or its answer
	since      int64
}

// A simWait is what is to happen once a ticket is confirmed.
type simWait struct {
	node   *simNode
	ticket Ticket
	then   func(confirmed bool)
}

// lead calls do on a node that believes that it leads. Unless that returns nil, its result is called once the ticket is settled.
func (s *simShard) lead(n *simNode, do func(*simMachine) func(confirmed bool)) {
	if n == nil {
		return
	}
	w, i := &simWait{node: n}, slices.Index(s.nodes, n)
	var before, after *cluster.State
	var then func(bool)
	if !n.RunAsLeader(&w.ticket, func() {
		if m := s.machines[i]; m == nil || m.leadership != w.ticket.Leadership() {
			store := &cluster.Store{Keys: n.Keys}
			s.machines[i] = &simMachine{Machine: cluster.NewMachine(store, simStep), leadership: w.ticket.Leadership(), store: store}
		}
		before, _ = s.machines[i].store.State()
		then = do(s.machines[i])
		after, _ = s.machines[i].store.State()
	}) {
		return
	}
	if then == nil && after == before && after != nil && s.committed != nil && after.Revision <= s.committed.Revision {
		w.ticket.Close()
		return
	}
	if w.ticket.NeedsRead() {
		n.Join(&w.ticket)
	}
	w.then = func(confirmed bool) {
		if confirmed && after != nil && (s.committed == nil || after.Revision > s.committed.Revision) {
			s.committed = after
		}
		if then != nil {
			then(confirmed)
		}
	}
	s.waits = append(s.waits, w)
	if before != nil && after != before {
		s.cluster.changed(s, n, before, after)
	}
}

// settle ends the waits whose tickets have an outcome.
func (s *simShard) settle() {
	waits := s.waits
	s.waits = nil
	for _, w := range waits {
		if outcome := w.ticket.Outcome(); outcome == Pending && !w.node.crashed {
			s.waits = append(s.waits, w)
		} else {
			w.ticket.Close()
			w.then(outcome == Confirmed && !w.node.crashed)
		}
	}
}

// drive lets a leader's machine take its next step.
func (s *simShard) drive(n *simNode) {
	c := s.cluster
	s.lead(n, func(m *simMachine) func(bool) {
		if s.chance(8) {
			_ = m.Tick()
		}
		if m.sending != nil && c.now-m.since > clusterPatience {
			_ = m.Answered(m.sending, cluster.Answer{})
			m.sending = nil
		}
		if m.sending != nil {
			return nil
		}
		message, _, _ := m.Next(s.serves())
		if message == nil {
			return nil
		}
		m.sending, m.since = message, c.now
		send := func(confirmed bool) {
			if confirmed {
				c.network = append(c.network, &simMoveMessage{message: message, from: s, node: n, machine: m})
			}
		}
		if message.NeedsCommit() && (c.fault != uncommittedRelease || message.Kind != cluster.Commit) {
			return send
		}
		send(true)
		return nil
	})
}

// A simMoveMessage is a message of a move, or once that has been handled its answer.
type simMoveMessage struct {
	message *cluster.Message
	answer  *cluster.Answer
	from    *simShard
	node    *simNode
	machine *simMachine
}

func (c *simCluster) deliver(packet *simMoveMessage) {
	if packet.answer != nil {
		if !packet.node.crashed {
			packet.from.lead(packet.node, func(m *simMachine) func(bool) {
				if m == packet.machine && m.sending == packet.message {
					_ = m.Answered(packet.message, *packet.answer)
					m.sending = nil
				}
				return nil
			})
		}
		return
	}
	to, reply := c.shard(packet.message.To), *packet
	if to.stopped() && to.outage.successor != nil {
		to = to.outage.successor
	}
	reply.answer = new(cluster.Answer)
	send := func(confirmed bool) {
		if !confirmed {
			reply.answer = new(cluster.Answer)
		}
		c.network = append(c.network, &reply)
	}
	leader := to.leader()
	if leader == nil {
		send(false)
	}
	to.lead(leader, func(m *simMachine) func(bool) {
		state, _ := m.store.State()
		if *reply.answer = m.Handle(packet.message, to.outage == nil || to.outage.heard.Informs(state)); reply.answer.NeedsCommit(packet.message) && c.fault != uncommittedReceipt {
			return send
		}
		send(true)
		return nil
	})
}

// change runs an operator's command until it is committed.
func (s *simShard) change(do func(*cluster.Machine) error) {
	done, asked := false, false
	s.await(fmt.Sprint("a change of ", s.id), func() bool {
		if s.settle(); !asked && !done {
			s.lead(s.leader(), func(m *simMachine) func(bool) {
				s.check(do(m.Machine))
				asked = true
				return func(confirmed bool) { done, asked = confirmed, false }
			})
		}
		return done
	})
}

func (s *simShard) served() *slot.Set {
	if s.self().Lost {
		return new(slot.Set)
	}
	return s.committed.SlotsOf(s.id)
}

func (s *simShard) busy() bool {
	return s.faulty || s.outage != nil || s.committed.Move != nil || len(s.calls)+len(s.waits) > 0
}
