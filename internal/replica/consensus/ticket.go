package consensus

import "github.com/bloomd-io/bloomd/internal/notify"

// An Outcome says whether replies may leave.
type Outcome uint8

// The outcomes.
const (
	Pending Outcome = iota
	Confirmed
	// Lost replies may come from a leader that had been replaced, or from changes that were never committed.
	Lost
)

// A Ticket follows one batch of requests, all of which have arrived, through this node. Its zero value is ready.
type Ticket struct {
	// The batch has run under a leadership. It could see the records up to seen.
	leadership    *Leadership
	arrived, seen uint64 // arrived is the last record that may have been sent before the batch came

	read  *Read
	loads uint64 // the machine's count before the read was joined
}

// Leadership returns the one under which the batch has run, or nil.
func (t *Ticket) Leadership() *Leadership { return t.leadership }

// RunAsLeader runs commands on the keyspace, if this node leads, and did for the batch so far.
func (r *Replica) RunAsLeader(t *Ticket, run func()) bool {
	m := &r.machine
	l := m.leadership.Load()
	if !l.Active() || t.leadership != nil && t.leadership != l {
		return false
	}
	m.gate.RLock()
	defer m.gate.RUnlock()
	if !l.Active() || !m.whole.Load() {
		return false
	}
	if t.leadership == nil {
		if l.inflight.Add(1); l.Held() {
			l.leave()
			return false
		}
		*t = Ticket{leadership: l, arrived: l.lastProposed()}
	}
	run()
	m.keys.Sweep() // what the commands saw as expired must be so on every node
	t.seen = l.tail.Load()
	return true
}

// NeedsRead reports whether a batch that has run on the leader must join a read. The commit
// of a record that was sent after the batch arrived shows as well that there was no other leader then.
func (t *Ticket) NeedsRead() bool { return t.seen <= t.arrived }

// Committed says what has become of the records that a batch on the leader could see.
func (t *Ticket) Committed() Outcome {
	switch settled := t.leadership.settled.Load(); {
	case t.leadership.committed.Load() >= t.seen:
		return Confirmed
	case settled:
		return Lost
	}
	return Pending
}

// Outcome says whether the replies of a batch that has run on the leader may leave.
func (t *Ticket) Outcome() Outcome {
	switch active := t.leadership.Active(); {
	case !t.NeedsRead() || t.read.answered() && t.read.term == t.leadership.Term:
		return t.Committed()
	case !active:
		return Lost
	}
	return Pending
}

// Close ends the batch, and makes the ticket ready for the next.
func (t *Ticket) Close() {
	if t.leadership != nil {
		t.leadership.leave()
	}
	*t = Ticket{}
}

// Join has the ticket wait for a read: see [Replica.JoinRead].
func (r *Replica) Join(t *Ticket) (read *Read, joined int) {
	t.loads = r.machine.loads.Load()
	t.read, joined = r.JoinRead()
	return t.read, joined
}

// HasRead reports whether the ticket has a read that still counts for a follower. A snapshot is exact only
// with the entries that were committed while it was made, so one from before the keyspace was loaded does not.
func (r *Replica) HasRead(t *Ticket) bool {
	return t.read != nil && t.read.answered() && t.loads == r.machine.loads.Load()
}

// ReadIndex returns the commit index that the ticket's read was answered with.
func (t *Ticket) ReadIndex() uint64 { return t.read.index }

// CaughtUp reports whether this node has applied all that was committed when the batch arrived.
func (r *Replica) CaughtUp(t *Ticket) bool {
	return r.HasRead(t) && r.machine.applied.Load() >= t.read.index
}

// Applying fires when entries have been applied.
func (r *Replica) Applying() *notify.Signal { return &r.machine.progress }

// RunAsFollower runs commands that only read, if this node has caught up. Their replies may leave at once.
func (r *Replica) RunAsFollower(t *Ticket, run func()) bool {
	m := &r.machine
	m.gate.RLock()
	defer m.gate.RUnlock()
	ready := m.whole.Load() && m.leadership.Load() == nil && r.CaughtUp(t)
	if ready {
		run()
	}
	return ready
}
