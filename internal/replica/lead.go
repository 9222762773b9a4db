package replica

import (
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
	progress atomic.Pointer[time.Time] // when the last entry was proposed or committed; nil if none is uncommitted
}

// trackRole follows the replica's changes of role and of leader.
func (n *Node) trackRole() {
	for led := (*consensus.Leadership)(nil); ; {
		select {
		case <-n.ctx.Done():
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
			n.checkDisks(l)
			n.running.Go(func() { n.propose(l) })
		}
		n.changed.Fire()
	}
}

// propose hands a leadership's records to Raft for as long as it lasts. In each round it proposes
// what there is, waits for the commit, and then gives the clients that were served a moment to come back.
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
		case <-n.ctx.Done():
		}
		return l.Active() && n.ctx.Err() == nil
	}
	for l.Active() && n.ctx.Err() == nil {
		served, began, commits := p.waiting.Swap(0), time.Now(), l.Commits()
		progress := l.Progress.Next()
		if !n.raft().Propose(false) {
			// During a transfer the library drops proposals, so look again at each tick.
			sleep(n.changed.Next(), nil)
			continue
		}
		p.progress.Store(&began)
		expected := served + p.waiting.Load()
		// expected is the clients of this round, and those that come during it. It is
		// not updated after a commit, since a client that came back would count twice.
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

// stalled reports whether entries have been uncommitted for too long, as when a majority answers but cannot write.
func (n *Node) stalled() bool {
	last := n.proposals.progress.Load()
	return last != nil && time.Since(*last) > n.requestTimeout
}

// awaitOutcome reports whether an outcome became Confirmed. It gives up once no entry has been committed for a requestTimeout.
func (n *Node) awaitOutcome(l *consensus.Leadership, outcome func() consensus.Outcome) bool {
	for {
		commits := l.Commits()
		if n.await(&l.Progress, n.requestTimeout, func() bool { return outcome() != consensus.Pending }) || n.ctx.Err() != nil || l.Commits() == commits {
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

// awaitBacklog waits until at most so many full entries are still to be proposed, so that a leader's memory stays bounded.
func (n *Node) awaitBacklog(most int) {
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
