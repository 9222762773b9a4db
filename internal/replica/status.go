package replica

import (
	"slices"
	"time"

	"github.com/bloomd-io/bloomd/internal/replica/consensus"
	"github.com/bloomd-io/bloomd/internal/route"
)

// Status never waits for another node.
func (n *Node) Status() route.Status {
	r, leader := n.raft(), n.leader.Load()
	known := r.Status()
	status := route.Status{Group: n.groupID(), Term: known.Term, Self: route.Member{
		ID: string(n.id()), PeerAddr: n.config.Address, ClientAddr: n.config.ClientAddr, TLSAddr: n.config.TLSAddr, Self: true, Reachable: true,
		Leader: r.Leadership().Active(), Loading: n.loading(), Index: r.Applied().Index, Heard: time.Now(),
	}}
	for _, m := range known.Members {
		s, recent := n.roster.report(m)
		member := route.Member{
			ID: string(m.ID), PeerAddr: m.Address, ClientAddr: s.ClientAddr, TLSAddr: s.TLSAddr, Voter: m.Voter, Reachable: recent,
			Leader: !status.Self.Leader && leader != nil && leader.ID == m.ID, Loading: s.Loading, Index: s.Durable.Index, Heard: s.at,
		}
		if m.ID == n.id() {
			status.Self.Voter, status.IsMember = m.Voter, true
			member = status.Self
		}
		if member.Leader {
			status.Members = slices.Insert(status.Members, 0, member)
		} else {
			status.Members = append(status.Members, member)
		}
	}
	first, led := status.Leader()
	status.Serving = led && status.IsMember && first.ClientAddr != "" && r.Applied().Term == status.Term && !n.cutOff() &&
		(status.Self.Leader || n.inStep.Load())
	return status
}

// ProvenStatus is Status with a leader that has just answered a ReadIndex. It waits out
// an election, so that a cluster client is not sent back to a node that has died.
func (n *Node) ProvenStatus() (route.Status, error) {
	for deadline := time.Now().Add(n.requestTimeout); ; time.Sleep(retryPause) {
		term := n.raft().Status().Term
		wanted := func() bool { return n.raft().Status().Term == term && n.leaderAddress() != "" }
		answered := wanted() && n.readIndex(new(consensus.Ticket), 2*n.config.ElectionTimeout, wanted) && wanted()
		if l := n.raft().Leadership(); l.Active() && l.Held() {
			answered = false
		}
		status := n.Status()
		if leader, known := status.Leader(); answered && known && leader.ClientAddr != "" {
			return status, nil
		}
		if time.Now().After(deadline) || n.ctx.Err() != nil {
			return status, route.ErrUnavailable
		}
	}
}
