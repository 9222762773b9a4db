package replica

import (
	"errors"
	"fmt"

	"github.com/bloomd-io/bloomd/internal/replica/consensus"
)

// StepDown prepares for a stop: it hands the leadership over, if this node has it, and tells the others not to choose it as a successor.
func (n *Node) StepDown() {
	n.stopping.Store(true)
	if l := n.raft().Leadership(); l.Active() && len(n.members().Voters()) > 1 {
		if err := n.handOver(l, ""); err != nil {
			n.config.Logger.Warn("stopping without a successor", "error", err)
		}
	}
}

var errLateSuccessor = errors.New("did not take over in time")

// handOver makes another voter the leader: the one named, or the one best fit.
// Requests under way finish first and new ones wait, so no client sees an error.
func (n *Node) handOver(l *consensus.Leadership, to consensus.ID) error {
	successor, err := n.successor(to)
	if err != nil {
		return err
	}
	if !l.Hold(true) {
		return errors.New("a hand-over is under way")
	}
	defer n.changed.Fire()
	defer l.Hold(false)

	n.proposals.due.Wake()
	n.await(&l.Progress, n.requestTimeout, func() bool { return l.Idle() || !l.Active() })
	n.config.Logger.Info("handing over the leadership", "to", successor.Address)
	n.raft().Transfer(successor.ID)
	if !n.await(&l.Progress, 2*n.config.ElectionTimeout, func() bool { return !l.Active() }) {
		return fmt.Errorf("%s %w", successor.Address, errLateSuccessor)
	}
	// The successor may need this node's vote, and its copy of the term's first entry.
	n.await(n.raft().Applying(), n.requestTimeout, func() bool { return n.raft().Leadership() != l })
	return nil
}

// successor returns the voter that is furthest along, among those fit to lead.
func (n *Node) successor(only consensus.ID) (best consensus.Member, err error) {
	err = errors.New("no other voter is fit to lead")
	n.roster.pollAll(n.contacts(), n.pollInterval()+n.tick) // a voter may just have loaded, or begun to stop
	progress, furthest := n.raft().Progress(), uint64(0)
	for _, voter := range n.members().Voters() {
		if voter.ID == n.id() || only != "" && voter.ID != only {
			continue
		}
		if s, recent := n.roster.report(voter); recent && s.fit() && progress[voter.ID.Raft()].Match >= furthest {
			best, furthest, err = voter, progress[voter.ID.Raft()].Match, nil
		}
	}
	return best, err
}
