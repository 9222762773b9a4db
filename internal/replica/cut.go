package replica

import (
	"context"
	"errors"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/replica/consensus"
	"github.com/bloomd-io/bloomd/persist"
)

var errUncommitted = errors.New("the keyspace holds changes that no majority has taken")

// Cut implements [persist.Source].
func (s *storage) Cut() (persist.Cut, error) {
	if s.node.groupID() == "" {
		return nil, persist.ErrNoCut
	}
	s.snapshotWanted.Store(false)
	c, err := s.node.raft().Cut()
	if errors.Is(err, consensus.ErrReloaded) {
		return nil, persist.ErrNoCut
	}
	return &cut{node: s.node, cut: c}, err
}

type cut struct {
	node  *Node
	cut   *consensus.Cut
	label consensus.Label
}

func (c *cut) Snapshot() *keyspace.Snapshot { return c.cut.Snapshot }

func (c *cut) Settle(ctx context.Context) error {
	if t := c.cut.Copied(); t != nil && !c.node.awaitCommit(t, func() bool { return ctx.Err() != nil }) {
		return errUncommitted
	}
	return c.cut.Check()
}

func (c *cut) Label() (data []byte, position uint64) {
	c.label, position = c.cut.Label()
	return meta{Node: c.node.id(), Group: c.node.groupID(), Label: c.label}.encode(), position
}

func (c *cut) Stored(spare uint64) uint64 {
	n, shared := c.node, c.label.Last.Index
	for _, member := range n.members() {
		if member.ID != n.id() {
			shared = min(shared, n.roster.seen(member.ID).Index)
		}
	}
	return n.raft().Compact(c.label, shared, spare)
}
