package replica

import (
	"sync"
	"time"

	"github.com/bloomd-io/bloomd/internal/replica/consensus"
)

const (
	// readGatherTime is the longest that a read waits for more batches. An idle runtime rounds it up to a millisecond.
	readGatherTime = 300 * time.Microsecond
	// maxReadPause is the most reads that are sent without gathering after one has gathered in vain.
	maxReadPause = 1024
)

// A readGatherer says how many batches of requests a ReadIndex should wait for before it is sent. One costs
// more than a hundred lookups, and clients that were just served mostly come straight back.
// If they do not, the wait times out, and the gatherer backs off exponentially.
type readGatherer struct {
	mu       sync.Mutex // guards the rest
	waiting  int        // batches in any read
	expected int        // the most that have waited at once, of late
	pause    int        // reads still to be sent without gathering
	backoff  int        // the length of the last pause
}

// enter returns how many batches the next read should have.
func (g *readGatherer) enter() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.waiting++
	if g.expected = max(g.expected, g.waiting); g.pause > 0 {
		return 1
	}
	return g.expected
}

// leave is told whether the batch was the first of its read, and if so whether its wait for others timed out.
func (g *readGatherer) leave(opened, timedOut bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch g.waiting--; {
	case timedOut:
		g.backoff = min(4*g.backoff+1, maxReadPause)
		g.expected, g.pause = 0, g.backoff
	case opened && g.pause > 0:
		if g.pause--; g.pause == 1 {
			g.expected = 0
		}
	case opened && g.expected > 1:
		g.backoff -= (g.backoff + 63) / 64
	}
}

// readIndex has a ticket join a read, and reports whether that was answered while it was wanted.
func (n *Node) readIndex(t *consensus.Ticket, timeout time.Duration, wanted func() bool) bool {
	deadline := time.Now().Add(timeout)
	wait := func(event <-chan struct{}) bool {
		for {
			select {
			case <-event:
				return true
			case <-n.changed.Next():
			case <-n.ctx.Done():
			}
			if !wanted() || n.ctx.Err() != nil || time.Now().After(deadline) {
				return false
			}
		}
	}
	r, expected, timedOut := n.raft(), n.reads.enter(), false
	read, joined := r.Join(t)
	defer func() { n.reads.leave(joined == 1, timedOut) }()
	if joined == 1 && !wait(read.Previous()) {
		return false
	}
	if joined == 1 && expected > 1 {
		timer := time.NewTimer(readGatherTime)
		select {
		case <-read.Done():
		case <-timer.C:
			timedOut = r.SendRead(read)
		}
		timer.Stop()
	} else if joined >= expected {
		r.SendRead(read)
	}
	return wait(read.Done())
}
