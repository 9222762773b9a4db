package cluster

import (
	"errors"
	"time"

	"github.com/bloomd-io/bloomd/internal/cluster/slot"
)

// Health is the cluster as one node sees it.
type Health struct {
	Shards, Owned int
	// Unserved slots are those of other shards that do not answer or are lost, and those that this shard should have and lacks.
	Unserved int
	Moving   int           // slots of this shard's move
	Stalled  time.Duration // since that last advanced, on the leader
	Backlog  int64         // bytes that wait to be sent to its target
}

// Health never waits for another node, or for the keyspace.
func (n *Node) Health() Health {
	s, _ := n.store.State()
	views, refusal := n.viewsOf(s), n.Refusal()
	switch {
	case views == nil && errors.Is(refusal, errDisplaced):
		return Health{Shards: 1, Unserved: slot.Count}
	case views == nil && refusal != nil:
		return Health{Shards: 1}
	case views == nil:
		return Health{Shards: 1, Owned: slot.Count}
	}
	h := Health{Shards: len(n.directory.best(s).Members()), Owned: s.served().Len(), Unserved: slot.Count, Backlog: n.Keys.Backlog()}
	for _, view := range views {
		if view.ID == s.Self && refusal == nil {
			h.Unserved -= view.Slots.Len() - view.Slots.Without(s.served()).Len()
		} else if view.ID != s.Self && view.Up {
			h.Unserved -= view.Slots.Len()
		}
	}
	if s.Move != nil {
		h.Moving, h.Stalled = s.Move.Slots.Len(), time.Duration(n.silence.Load())*n.tick
	}
	return h
}
