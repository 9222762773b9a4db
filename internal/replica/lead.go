package replica

import (
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/bloomd-io/bloomd/persist"
)

// maxGather is the longest that an entry waits for more records.
const maxGather = 2 * time.Millisecond

// lead reigns whenever Raft makes this node the leader.
func (n *Node) lead(consensus *raft.Raft) {
	for last := uint64(0); n.life.Err() == nil; {
		var term uint64
		elected := n.changed.await(n.life, time.Hour, func() bool {
			term = consensus.CurrentTerm()
			return term > last && consensus.State() == raft.Leader
		})
		if !elected {
			continue
		}
		// Once the opening entry is applied, so is everything that any leader acknowledged.
		if n.propose(beginEntry(nil, term, 0)) != nil {
			continue
		}
		last = term
		if r := n.machine.crown(n.life, term, func(r *reign) { r.proof = &proof{node: n, reign: r} }); r != nil {
			n.config.Logger.Info("leading the group", "term", term)
			n.changed.fire()
			n.replicate(r)
			r.end()
			r.proof.close()
			n.machine.keys.Follow(true)
			n.changed.fire()
		}
	}
}

// replicate sends a reign's entries while it lasts. One is in flight at a time:
// the next gathers records meanwhile, and none can follow one that was dropped.
func (n *Node) replicate(r *reign) {
	consensus := n.raft.Load()
	for served := uint64(0); ; {
		changed := n.changed.next()
		if consensus.State() != raft.Leader || consensus.CurrentTerm() != r.term {
			return
		}
		waits := r.waits.Load()
		if entry := r.take(); entry != nil {
			sentAt := time.Now()
			r.sentAt.Store(&sentAt)
			if n.propose(entry) != nil {
				return
			}
			r.sentAt.Store(nil)
			// The clients just served mostly come straight back. Were the next entry to leave without
			// them, the clients would form two crowds that take turns, at twice the syncs.
			r.gather(r.waitsAtCommit.Load()+waits-served, min(time.Since(sentAt)/2, maxGather))
			served = waits
			continue
		}
		select {
		case <-r.due:
		case <-changed:
		case <-r.leading.Done():
			return
		}
	}
}

// propose returns nil once an entry is committed and applied. After an error this node is not the leader of the entry's term.
func (n *Node) propose(entry []byte) error {
	for {
		future := n.raft.Load().Apply(entry, 0)
		err := n.outcome(future)
		if err == nil && future.Response() != true {
			return raft.ErrLeadershipLost
		}
		if !errors.Is(err, raft.ErrLeadershipTransferInProgress) {
			return err
		}
		time.Sleep(retryPause) // it was not appended, and the transfer may yet fail
	}
}

// outcome waits for a future. Raft leaves some unanswered when it shuts down.
func (n *Node) outcome(future raft.Future) error {
	result := make(chan error, 1)
	go func() { result <- future.Error() }()
	select {
	case err := <-result:
		return err
	case <-n.life.Done():
		return raft.ErrRaftShutdown
	}
}

// StepDown hands the leadership over, if this node has it, and asks not to be given it. A stop follows.
func (n *Node) StepDown() {
	n.stopping.Store(true)
	if r := n.machine.reign.Load(); r.leads() {
		if err := n.handOver(r, ""); err != nil {
			n.config.Logger.Warn("stopping without a successor", "error", err)
		}
	}
}

// handOver makes another voter the leader: the one named, or the one best fit.
// Requests under way finish first and new ones wait, so no client sees an error.
func (n *Node) handOver(r *reign, to raft.ServerID) error {
	if !r.handing.CompareAndSwap(false, true) {
		return errors.New("a hand-over is under way")
	}
	defer n.changed.fire()
	defer r.handing.Store(false)

	heir, err := n.heir(r, to)
	if err != nil {
		return err
	}
	r.progress.await(r.leading, n.patience, func() bool { return r.passengers.Load() == 0 })
	r.wait(r.leading, r.tail.Load(), n.config.ElectionTimeout)
	// Raft would wait for the heir too, but can hang if it has to do so twice, and then never takes an entry again.
	consensus := n.raft.Load()
	if !r.progress.await(r.leading, n.config.ElectionTimeout, func() bool { return r.matchOf(heir.ID) >= consensus.LastIndex() }) {
		return fmt.Errorf("%s has not caught up", hostOf(heir.Address))
	}
	n.config.Logger.Info("handing over the leadership", "to", hostOf(heir.Address))
	if err := n.outcome(consensus.LeadershipTransferToServer(heir.ID, heir.Address)); err != nil {
		return fmt.Errorf("handing over to %s: %w", hostOf(heir.Address), err)
	}
	// The heir may need this node's vote, and its copy of the opening entry.
	n.machine.progress.await(n.life, n.patience, r.settled.Load)
	return nil
}

// heir returns the voter that is furthest along, among those fit to lead.
func (n *Node) heir(r *reign, only raft.ServerID) (heir raft.Server, err error) {
	err = errors.New("no other voter is fit to lead")
	furthest := uint64(0)
	for _, voter := range n.voters() {
		if voter.ID == n.id || only != "" && voter.ID != only {
			continue
		}
		if only != "" { // it has just asked, so its last report may be out of date
			_, _ = n.roster.poll(hostOf(voter.Address))
		}
		if s, recent := n.roster.report(voter); recent && s.fit() && r.matchOf(voter.ID) >= furthest {
			heir, furthest, err = voter, r.matchOf(voter.ID), nil
		}
	}
	return heir, err
}

// guardDisks refuses changes that no majority has room for, so that lookups
// go on, and leaves the leadership to another if only this node is short of space.
func (n *Node) guardDisks(r *reign) {
	refusal := n.store.Writable()
	voters, full, exhausted := n.voters(), 0, 0
	for _, voter := range voters {
		report, ok := n.roster.report(voter)
		if voter.ID == n.id && refusal != nil || ok && report.DiskFull {
			full++
		}
		if ok && report.Exhausted {
			exhausted++
		}
	}
	r.exhausted.Store(n.store.Exhausted() || len(voters)-exhausted <= len(voters)/2)
	if len(voters)-full <= len(voters)/2 && refusal == nil {
		refusal = fmt.Errorf("%w: most nodes of the group are short of disk space", persist.ErrUnwritable)
	}
	if refusal == nil {
		r.refusal.Store(nil)
		return
	}
	r.refusal.Store(&refusal)
	if len(voters)-full > len(voters)/2 {
		n.chore(func() error { return n.handOver(r, "") })
	}
}
