package replica

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/bloomd-io/bloomd/internal/notify"
	"github.com/bloomd-io/bloomd/internal/replica/consensus"
)

const (
	// maxGather is the longest that an entry waits for more records.
	maxGather = 2 * time.Millisecond
	// maxBacklog is how many full entries may wait to be proposed before writers do.
	maxBacklog = 8
)

// proposals is what a leader's clients share with the goroutine that proposes their records.
type proposals struct {
	due      notify.Wakeup
	waiting  atomic.Int32              // batches whose records have not been proposed, roughly
	progress atomic.Pointer[time.Time] // the last, while entries are on their way
}

// trackRole follows the replica's changes of role and of leader.
func (n *Node) trackRole() {
	for led := (*consensus.Leadership)(nil); ; {
		select {
		case <-n.life.Done():
			return
		case <-n.roleDue:
		}
		n.follow(n.raft().Status())
		if led != nil && !led.Active() {
			n.config.Logger.Info("no longer leading the group", "term", led.Term)
			led = nil
		}
		if l := n.raft().Leadership(); l.Active() && l != led {
			n.config.Logger.Info("leading the group", "term", l.Term)
			led = l
			n.guardDisks(l)
			n.running.Go(func() { n.propose(l) })
		}
		n.changed.Fire()
	}
}

// propose sends a leadership's records while it lasts.
func (n *Node) propose(l *consensus.Leadership) {
	p := &n.proposals
	defer p.progress.Store(nil)
	timer := time.NewTimer(0)
	defer timer.Stop()
	sleep := func(event <-chan struct{}, timeout <-chan time.Time) bool {
		select {
		case <-p.due:
		case <-event:
		case <-timeout:
			return false
		case <-l.Context.Done():
		case <-n.life.Done():
		}
		return l.Active() && n.life.Err() == nil
	}
	for l.Active() && n.life.Err() == nil {
		served, began, commits := p.waiting.Swap(0), time.Now(), l.Commits()
		progress := l.Progress.Next()
		if !n.raft().Propose(false) {
			// During a transfer the library drops proposals, so look again at each tick.
			sleep(n.changed.Next(), nil)
			continue
		}
		p.progress.Store(&began)
		expected := served + p.waiting.Load()
		// Those who come meanwhile are counted before those who are served can come back.
		for sleep(progress, nil) {
			if progress = l.Progress.Next(); l.Commits() != commits {
				commits = l.Commits()
				p.progress.Store(new(time.Now()))
			} else {
				expected = served + p.waiting.Load()
			}
			if !n.raft().Propose(true) {
				break
			}
		}
		p.progress.Store(nil)
		// The clients just served mostly come straight back. Were the next entry to leave without
		// them, the clients would form two halves that take turns, at twice the syncs.
		timer.Reset(min(time.Since(began)/2, maxGather))
		for l.Backlog() == 0 && p.waiting.Load() < expected && sleep(nil, timer.C) {
		}
	}
}

// stalled reports whether entries have been on their way for too long, as when a majority answers but cannot write.
func (n *Node) stalled() bool {
	last := n.proposals.progress.Load()
	return last != nil && time.Since(*last) > n.patience
}

// awaitOutcome waits for a ticket for as long as entries are being committed.
func (n *Node) awaitOutcome(l *consensus.Leadership, outcome func() consensus.Outcome) bool {
	for {
		commits := l.Commits()
		if n.await(&l.Progress, n.patience, func() bool { return outcome() != consensus.Pending }) || n.life.Err() != nil || l.Commits() == commits {
			return outcome() == consensus.Confirmed
		}
	}
}

// awaitCommit reports whether the records that a ticket could see were committed before the waiter gave up.
func (n *Node) awaitCommit(t *consensus.Ticket, givenUp func() bool) bool {
	n.proposals.due.Wake()
	return n.awaitOutcome(t.Leadership(), func() consensus.Outcome {
		if givenUp() {
			return consensus.Lost
		}
		return t.Committed()
	})
}

// holdBack waits until at most so many full entries are still to be proposed, so that a leader's memory stays bounded.
func (n *Node) holdBack(most int) {
	l := n.raft().Leadership()
	if l == nil {
		return
	}
	if l.Backlog() > most {
		n.proposals.due.Wake()
		n.awaitOutcome(l, func() consensus.Outcome {
			if l.Backlog() > most && l.Active() {
				return consensus.Pending
			}
			return consensus.Confirmed
		})
	}
}

// StepDown hands the leadership over, if this node has it, and asks not to be given it. A stop follows.
func (n *Node) StepDown() {
	n.stopping.Store(true)
	if l := n.raft().Leadership(); l.Active() && len(n.members().Voters()) > 1 {
		if err := n.handOver(l, ""); err != nil {
			n.config.Logger.Warn("stopping without a successor", "error", err)
		}
	}
}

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
	n.await(&l.Progress, n.patience, func() bool { return l.Idle() || !l.Active() })
	n.config.Logger.Info("handing over the leadership", "to", successor.Address)
	n.raft().Transfer(successor.ID)
	if !n.await(&l.Progress, 2*n.config.ElectionTimeout, func() bool { return !l.Active() }) {
		return fmt.Errorf("%s did not take over in time", successor.Address)
	}
	// The successor may need this node's vote, and its copy of the term's first entry.
	n.await(n.raft().Applying(), n.patience, func() bool { return n.raft().Leadership() != l })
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
