package session

import (
	"sync"
	"time"

	"github.com/bloomd-io/bloomd/internal/budget"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/storage"
)

// LatencyBounds are the upper bounds of [CommandStats.Latencies].
var LatencyBounds = [...]time.Duration{
	10 * time.Microsecond, 50 * time.Microsecond, 250 * time.Microsecond, time.Millisecond, 5 * time.Millisecond,
	25 * time.Millisecond, 100 * time.Millisecond, 500 * time.Millisecond, 2500 * time.Millisecond,
}

// Counters count since the start.
type Counters struct {
	Lookups, Hits           uint64 // items looked up, and those found
	Adds, Added             uint64 // items added, and those that were new
	Errors                  uint64 // replies
	InputBytes, OutputBytes uint64
}

func (c *Counters) add(other *Counters) {
	c.Lookups += other.Lookups
	c.Hits += other.Hits
	c.Adds += other.Adds
	c.Added += other.Added
	c.Errors += other.Errors
	c.InputBytes += other.InputBytes
	c.OutputBytes += other.OutputBytes
}

// CommandStats count the calls of a command. Only batches are timed, with their
// wait for the log. A call's latency is its batch's time, since its reply leaves no sooner.
type CommandStats struct {
	Calls     uint64
	Share     time.Duration // of the batches' times, split evenly among their commands
	Latency   time.Duration // in all
	Latencies [len(LatencyBounds) + 1]uint64
}

func (c *CommandStats) add(other *CommandStats) {
	c.Calls += other.Calls
	c.Share += other.Share
	c.Latency += other.Latency
	for i, calls := range other.Latencies {
		c.Latencies[i] += calls
	}
}

// A tally counts within one batch, where it needs no lock.
type tally struct {
	Counters
	began  time.Duration
	calls  [MaxCommands]int
	called []*Command // those whose calls are not 0
	total  int
	last   *Command
}

func (t *tally) count(c *Command, calls int) {
	if t.calls[c.index] == 0 {
		t.called = append(t.called, c)
	}
	t.calls[c.index] += calls
	t.total += calls
	t.last = c
}

// A stripe holds the counts of some of the sessions, so that cores seldom want the same lock.
type stripe struct {
	mu       sync.Mutex // guards the rest, and what those sessions show
	counters Counters
	commands [MaxCommands]CommandStats
}

// Counters returns those of the running batch, for a handler to add to.
func (s *Session) Counters() *Counters { return &s.work.tally.Counters }

// publish moves the tally into the stripe, and shows the session's state to others.
func (s *Session) publish() {
	t, now := &s.work.tally, s.Engine.Uptime()
	took, bucket := now-t.began, 0
	for bucket < len(LatencyBounds) && took > LatencyBounds[bucket] {
		bucket++
	}
	t.InputBytes, s.inputBytes = s.inputBytes, 0

	s.stripe.mu.Lock()
	s.stripe.counters.add(&t.Counters)
	for _, c := range t.called {
		stats, calls := &s.stripe.commands[c.index], t.calls[c.index]
		stats.Calls += uint64(calls)
		stats.Share += took * time.Duration(calls) / time.Duration(t.total)
		stats.Latency += took * time.Duration(calls)
		stats.Latencies[bucket] += uint64(calls)
		t.calls[c.index] = 0
	}
	shown := &s.shown
	shown.Active, shown.Commands = now, shown.Commands+uint64(t.total)
	shown.DB, shown.Protocol, shown.Tracking = s.DB(), s.Protocol(), s.tracker != nil
	if shown.InMulti = s.transaction != nil; shown.InMulti {
		shown.Queued = s.transaction.queue.Len()
	}
	if t.last != nil {
		shown.Last = t.last
	}
	s.stripe.mu.Unlock()

	t.Counters, t.began, t.called, t.total, t.last = Counters{}, now, t.called[:0], 0, nil
}

// Stats are a server's figures at one moment.
type Stats struct {
	Counters
	Commands map[string]CommandStats // of those that have been called

	Clients            int
	Accepted, Rejected uint64 // connections

	Buffers  budget.Stats // the clients' memory
	Keyspace keyspace.Stats
	Stored   bool // whether there is a storage for Storage to describe
	Storage  storage.Status
}

// Stats returns the present figures.
func (e *Engine) Stats() Stats { return e.stats(e.Options.Keyspace.Stats()) }

// Stats is [Engine.Stats] for a handler. It includes the batch so far.
func (s *Session) Stats() Stats {
	s.publish()
	return s.Engine.stats(s.Keys.Stats())
}

func (e *Engine) stats(keys keyspace.Stats) Stats {
	stats := Stats{Commands: map[string]CommandStats{}, Keyspace: keys, Stored: e.Options.Storage != nil, Storage: e.StorageStatus()}
	stats.Buffers = e.Options.Budget.Stats()
	var commands [MaxCommands]CommandStats
	for i := range e.stripes {
		stripe := &e.stripes[i]
		stripe.mu.Lock()
		stats.add(&stripe.counters)
		for _, c := range e.Options.Table.All {
			commands[c.index].add(&stripe.commands[c.index])
		}
		stripe.mu.Unlock()
	}
	for _, c := range e.Options.Table.All {
		if commands[c.index].Calls > 0 {
			stats.Commands[c.Name] = commands[c.index]
		}
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	stats.Clients, stats.Accepted, stats.Rejected = len(e.sessions), e.accepted, e.rejected
	return stats
}
