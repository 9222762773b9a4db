package session

import (
	"time"

	"github.com/bloomd-io/bloomd/internal/acl"
	"github.com/bloomd-io/bloomd/internal/resp"
)

const (
	// quickWords is the most words of a request that is not timed by itself.
	quickWords = 256
	// exactBelow is the threshold of the slow log under which every request is timed by itself.
	exactBelow = time.Millisecond
)

// A hook is what a batch keeps for the slow log and the monitors.
//
// Reading the clock takes as long as a lookup. So consecutive quick requests are timed
// together. They can still be slow, when they wait for a lock or for a disk that has fallen behind.
type hook struct {
	slow  time.Duration // the slow log's threshold
	every bool          // no request is quick: there are monitors, or the threshold is low

	since    time.Duration // when the quick requests began; 0 if the clock has to be read
	command  *Command      // the first of them
	args     [][]byte
	requests int

	line []byte // for the monitors
}

// beginBatch reads the clock and the settings once for all requests.
func (s *Session) beginBatch() {
	s.work.tally.began = s.startClock()
	s.Keys.TakeMisses() // planning looks keys up too, which must not count
}

// startClock returns the time from which the next quick requests count.
func (s *Session) startClock() time.Duration {
	e, h := s.Engine, &s.work.hook
	h.since, h.slow = e.Uptime(), e.SlowLog.threshold()
	h.every = h.slow < exactBelow || e.monitors.all.Load() != nil
	return h.since
}

// run runs request i and those that join it, and returns their number. Every request that runs on
// this node passes here once, whether it comes from a socket, a transaction, a script or another node.
func (s *Session) run(c *Command, batch *resp.Batch, i int) int {
	h, args := &s.work.hook, batch.At(i)
	if h.every || !c.Is(Fast|Itemized) || len(args) > quickWords {
		return s.runObserved(c, batch, i)
	}
	if s.isolated { // its transaction or script is timed
		return s.call(c, batch, i)
	}
	if h.requests == 0 {
		if h.command, h.args = c, args; h.since == 0 {
			h.since = s.Engine.Uptime()
		}
	}
	n := s.call(c, batch, i)
	h.requests += n
	return n
}

// runObserved is run for a request that is timed by itself, and shown to any monitors.
func (s *Session) runObserved(c *Command, batch *resp.Batch, i int) int {
	h := &s.work.hook
	if c.Name == "" { // a placeholder, which runs on the client's own node
		return s.call(c, batch, i)
	}
	// As in Redis, a script is shown before its commands, EXEC after them, and SELECT with its new database.
	shown, shownAfter := h.every && !c.Is(Admin), c.RunMany != nil || c.Is(Commits|Selects)
	if shown && !shownAfter {
		s.showToMonitors(c, batch.At(i))
	}
	began := h.since // the end of the previous timed request, which saves reading the clock
	if began == 0 || h.requests > 0 || h.every || s.isolated {
		began = s.stopClock()
	}
	n := s.call(c, batch, i)
	switch took := s.startClock() - began; {
	case took < h.slow || c.Categories&acl.Blocking != 0 && h.slow > 0:
	case h.slow > 0:
		s.logSlow(c, batch.At(i), n, took)
	default:
		for j := range n {
			s.logSlow(c, batch.At(i+j), 1, took/time.Duration(n))
		}
	}
	for j := 0; shown && shownAfter && j < n; j++ {
		s.showToMonitors(c, batch.At(i+j))
	}
	return n
}

// stopClock ends the timing of the quick requests so far, and returns the time. Call it before every wait for the log or the group.
func (s *Session) stopClock() time.Duration {
	h, now := &s.work.hook, s.Engine.Uptime()
	if took := now - h.since; h.requests > 0 && took >= h.slow {
		s.logSlow(h.command, h.args, h.requests, took)
	}
	h.since, h.args, h.requests = 0, nil, 0
	return now
}

// redacted stands for each argument of a command that may carry a password.
var redacted = []byte("(redacted)")

// shownWord returns word i of a request as other clients may see it.
func (c *Command) shownWord(args [][]byte, i int) []byte {
	if isSubcommand := c.word != c.Name; c.Is(Secret) && (i > 1 || i == 1 && !isSubcommand) {
		return redacted
	}
	return args[i]
}
