package metrics

import (
	"strings"

	"github.com/bloomd-io/bloomd/internal/route"
)

// group reports the group as this node knows it. Each metric names it, so that rules can tell several apart.
func (s scrape) group(status route.Status) {
	labels := label{"group_id": status.Group}
	leader, led := status.Leader()
	s.gauge("group_is_leader", "1 on the leader.", number(status.Self.Leader), labels)
	s.gauge("group_has_leader", "1 if this node knows of a leader.", number(led), labels)
	s.gauge("group_serving", "1 if there is a leader, and this node is in step with it.", number(status.Serving), labels)
	s.gauge("group_term", "Raft's term, which rises with each election.", float64(status.Term), labels)
	s.gauge("group_applied_index", "The last entry of the log that this node has applied.", float64(status.Self.Index), labels)

	var reachable, reachableVoters float64
	for _, m := range status.Members {
		reachable, reachableVoters = reachable+number(m.Reachable), reachableVoters+number(m.Reachable && m.Voter)
		member := label{"group_id": status.Group, "member_id": m.ID, "member": strings.ToValidUTF8(m.PeerAddr, "?")}
		s.gauge("group_member_up", "1 if a member answers this node.", number(m.Reachable), member)
		if led {
			s.gauge("group_member_lag_entries", "How far a member was behind the leader when it last answered.", float64(leader.Index-min(m.Index, leader.Index)), member)
		}
	}
	s.gauge("group_members", "Members, with those that do not vote yet.", float64(len(status.Members)), labels)
	s.gauge("group_members_reachable", "Members that answer this node, itself included.", reachable, labels)
	s.gauge("group_voters", "Members that vote.", float64(status.Voters()), labels)
	s.gauge("group_voters_reachable", "Voters that answer this node.", reachableVoters, labels)
}
