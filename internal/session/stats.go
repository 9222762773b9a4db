package session

import (
	"math"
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
	KeyHits, KeyMisses      uint64 // keys that reads have named, by whether they existed
	Errors                  uint64 // replies
	InputBytes, OutputBytes uint64
}

// A sign lets one method add or subtract. Unsigned numbers wrap around, so multiplying by minus negates.
type sign = uint64

const plus, minus sign = 1, math.MaxUint64

func (c *Counters) add(other *Counters, sign sign) {
	c.Lookups += sign * other.Lookups
	c.Hits += sign * other.Hits
	c.Adds += sign * other.Adds
	c.Added += sign * other.Added
	c.KeyHits += sign * other.KeyHits
	c.KeyMisses += sign * other.KeyMisses
	c.Errors += sign * other.Errors
	c.InputBytes += sign * other.InputBytes
	c.OutputBytes += sign * other.OutputBytes
}

// CommandStats count the calls of a command. Only batches are timed, with their
// wait for the log. A call's latency is its batch's time, since its reply leaves no sooner.
type CommandStats struct {
	Calls     uint64
	Rejected  uint64        // requests that were refused before they ran, and are not among the calls
	Failed    uint64        // calls that were answered with an error
	Share     time.Duration // of the batches' times, split evenly among their commands
	Latency   time.Duration // in all
	Latencies [len(LatencyBounds) + 1]uint64
}

func (c *CommandStats) add(other *CommandStats, sign sign) {
	c.Calls += sign * other.Calls
	c.Rejected += sign * other.Rejected
	c.Failed += sign * other.Failed
	c.Share += time.Duration(sign) * other.Share
	c.Latency += time.Duration(sign) * other.Latency
	for i, calls := range other.Latencies {
		c.Latencies[i] += sign * calls
	}
}

// Histogram yields each of [LatencyBounds] with the calls that took no longer.
func (c *CommandStats) Histogram(yield func(bound time.Duration, calls uint64) bool) {
	var calls uint64
	for i, bound := range LatencyBounds {
		if calls += c.Latencies[i]; !yield(bound, calls) {
			return
		}
	}
}

func (c *CommandStats) used() bool { return c.Calls+c.Rejected+c.Failed > 0 }

// A tally counts within one batch, where it needs no lock.
type tally struct {
	Counters
	began    time.Duration
	calls    [MaxCommands]int
	called   []*Command // those whose calls are not 0
	total    int
	failures uint64 // error replies, with those to scripts; only its growth is read
	last     *Command
}

func (t *tally) count(c *Command, calls int) {
	if t.calls[c.index] == 0 {
		t.called = append(t.called, c)
	}
	t.calls[c.index] += calls
	t.total += calls
	t.last = c
}

// countCall counts a request that ran by itself.
func (s *Session) countCall(c *Command, args [][]byte, failed bool) {
	s.work.tally.count(c, 1)
	s.work.tally.countKeys(c, len(c.KeysOf(args)), s.Keys.TakeMisses(), 1)
	if failed {
		s.Engine.errors.countFailures(c, 1)
	}
}

// countKeys counts requests that all name the same keys, some of which were missing.
func (t *tally) countKeys(c *Command, keys, missing, requests int) {
	if c.Is(ReadOnly) {
		missing = min(missing, keys)
		t.KeyHits += uint64((keys - missing) * requests)
		t.KeyMisses += uint64(missing * requests)
	}
}

// A stripe holds the counts of some of the sessions, so that cores seldom want the same lock.
type stripe struct {
	mu       sync.Mutex // guards the rest, and what those sessions show
	counters Counters
	recent   recent
	commands [MaxCommands]CommandStats
}

// Counters returns those of the running batch, for a handler to add to.
func (s *Session) Counters() *Counters { return &s.work.tally.Counters }

// publish moves the tally into the stripe, and shows the session's state to others.
func (s *Session) publish() { s.publishAt(s.Engine.Uptime()) }

func (s *Session) publishAt(now time.Duration) {
	t := &s.work.tally
	took, bucket := now-t.began, 0
	for bucket < len(LatencyBounds) && took > LatencyBounds[bucket] {
		bucket++
	}
	t.InputBytes, s.inputBytes = s.inputBytes, 0

	s.stripe.mu.Lock()
	s.stripe.counters.add(&t.Counters, plus)
	s.stripe.recent.add(now, t)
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
	shown.DB, shown.Protocol, shown.Tracking, shown.Monitoring = s.DB(), s.Protocol(), s.tracker != nil, s.monitor != nil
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
	Commands        map[string]CommandStats // of those that have been called or refused
	ErrorsByCode    [len(ErrorCodes)]uint64
	Rates           Rates
	ScriptsTimedOut uint64
	Slow            uint64 // entries that the slow log has had

	Clients            int
	Blocked, Monitors  int    // of the clients
	DroppedLines       uint64 // that monitors were too slow for
	Accepted, Rejected uint64 // connections

	Buffers  budget.Stats // the clients' memory
	Keyspace keyspace.Stats
	Stored   bool // whether there is a storage for Storage to describe
	Storage  storage.Status
}

// Stats returns the present figures.
func (e *Engine) Stats() Stats { return e.StatsWith(e.Options.Keyspace.Stats()) }

// StatsWith is [Engine.Stats] with the keyspace's figures given, so it waits for no transaction.
func (e *Engine) StatsWith(keys keyspace.Stats) Stats {
	stats := Stats{Commands: map[string]CommandStats{}, Keyspace: keys, Stored: e.Options.Storage != nil, Storage: e.StorageStatus()}
	stats.Buffers = e.Options.Budget.Stats()
	stats.ScriptsTimedOut = e.script.runner.Timeouts()
	stats.Slow, stats.Blocked = e.SlowLog.total(), int(e.blocked.Load())
	stats.Monitors, stats.DroppedLines = len(e.monitors.list()), e.monitors.dropped.Load()
	for i := range stats.ErrorsByCode {
		stats.ErrorsByCode[i] = e.errors.byCode[i].Load()
	}
	now := e.Uptime()
	var commands [MaxCommands]CommandStats
	for i := range e.stripes {
		stripe := &e.stripes[i]
		stripe.mu.Lock()
		stats.add(&stripe.counters, plus)
		stripe.recent.addTo(&stats.Rates, now)
		for _, c := range e.Options.Table.All {
			commands[c.index].add(&stripe.commands[c.index], plus)
		}
		stripe.mu.Unlock()
	}
	for _, c := range e.Options.Table.All {
		command := commands[c.index]
		command.Rejected, command.Failed = e.errors.rejected[c.index].Load(), e.errors.failed[c.index].Load()
		if command.used() {
			stats.Commands[c.Name] = command
		}
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	stats.Clients, stats.Accepted, stats.Rejected = len(e.sessions), e.accepted, e.rejected
	return stats
}
