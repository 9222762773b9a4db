package replica

import (
	"time"

	"github.com/bloomd-io/bloomd/internal/replica/consensus"
)

// maxReplicaPause is the longest between two looks at the members' reports.
const maxReplicaPause = 100 * time.Millisecond

// AwaitReplicas implements [route.Group].
func (n *Node) AwaitReplicas(wanted int, keepWaiting func() bool) int {
	var ticket consensus.Ticket
	for !n.readIndex(&ticket, n.requestTimeout, keepWaiting) {
		if !keepWaiting() || n.ctx.Err() != nil {
			return 0
		}
	}
	for pause := time.Millisecond; ; pause = min(2*pause, maxReplicaPause) {
		status, replicas := n.Status(), 0
		for _, m := range status.Members {
			if !m.Leader && m.Index >= ticket.ReadIndex() {
				replicas++
			}
		}
		// The reports come late, but a majority has whatever is committed.
		replicas = min(max(replicas, status.Voters()/2), max(len(status.Members)-1, 0))
		if replicas >= min(wanted, len(status.Members)-1) || !keepWaiting() || n.ctx.Err() != nil {
			return replicas
		}
		n.roster.refresh(n.contacts())
		time.Sleep(pause)
	}
}
