package replica

import (
	"slices"
	"time"

	"github.com/hashicorp/raft"
)

// A Member is a node as this one knows it.
type Member struct {
	ID         string
	PeerAddr   string
	ClientAddr string // empty if it has not been heard from
	Self       bool
	Leader     bool
	Voter      bool
	Reachable  bool
	Loading    bool
	Index      uint64 // the last entry that it has applied
	Heard      time.Time
}

// Status is the group as this node knows it.
type Status struct {
	Group    string // empty until it is founded or joined
	Term     uint64
	Self     Member
	Members  []Member // the leader first
	IsMember bool     // whether Self is among them
	// Serving says that there is a leader, and that this node is in step with it.
	Serving bool
}

// Leader returns the leader, if one is known.
func (s Status) Leader() (Member, bool) {
	if len(s.Members) > 0 && s.Members[0].Leader {
		return s.Members[0], true
	}
	return Member{}, false
}

// Status never waits for another node.
func (n *Node) Status() Status {
	m := n.machine
	status := Status{Group: n.groupID(), Self: Member{
		ID: string(n.id), PeerAddr: n.config.Address, ClientAddr: n.config.ClientAddr, Self: true, Reachable: true,
		Leader: m.reign.Load().leads(), Loading: !m.whole.Load(), Index: m.index.Load(), Heard: time.Now(),
	}}
	if consensus := n.raft.Load(); consensus != nil {
		status.Term = consensus.CurrentTerm()
	}
	leader := n.leader.Load()
	for _, server := range n.servers() {
		voter := server.Suffrage == raft.Voter
		s, recent := n.roster.report(server)
		member := Member{
			ID: string(server.ID), PeerAddr: hostOf(server.Address), ClientAddr: s.ClientAddr, Voter: voter, Reachable: recent,
			Leader: !status.Self.Leader && leader != nil && leader.address == server.Address, Loading: s.Loading, Index: s.Index, Heard: s.at,
		}
		if server.ID == n.id {
			status.Self.Voter, status.IsMember = voter, true
			member = status.Self
		}
		if member.Leader {
			status.Members = slices.Insert(status.Members, 0, member)
		} else {
			status.Members = append(status.Members, member)
		}
	}
	first, known := status.Leader()
	status.Serving = known && status.IsMember && first.ClientAddr != "" && m.term.Load() == status.Term && !n.cutOff()
	return status
}

// ProvenStatus is Status with a leader that has just proved itself. It waits out
// an election, so that a cluster client is not sent back to a node that has died.
func (n *Node) ProvenStatus() (Status, error) {
	for deadline := time.Now().Add(n.patience); ; time.Sleep(retryPause) {
		proven := false
		if r := n.machine.reign.Load(); r.leads() {
			proven = !r.handing.Load() && r.proof.obtain()
		} else if leader := n.leader.Load(); leader != nil {
			_, err := leader.commitPoint()
			proven = err == nil && leader == n.leader.Load()
		}
		status := n.Status()
		if leader, known := status.Leader(); proven && known && leader.ClientAddr != "" {
			return status, nil
		}
		if time.Now().After(deadline) || n.life.Err() != nil {
			return status, ErrUnavailable
		}
	}
}
