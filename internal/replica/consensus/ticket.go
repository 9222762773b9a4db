package consensus

// An Outcome says whether replies may leave.
type Outcome uint8

// The outcomes.
const (
	Pending Outcome = iota
	Confirmed
	// Lost replies may come from a leader that had been replaced, or from changes that were never committed.
	Lost
)

// A Ticket tracks one batch of requests, and says when its replies may leave.
// All of the requests must have arrived before the first runs. Its zero value is ready.
type Ticket struct {
	leadership *Leadership // nil unless the batch has run on the leader
	arrived    uint64      // the last record that may have been proposed before the batch arrived
	seen       uint64      // the last record that the batch could see

	read  *Read
	loads uint64 // machine.loads before the read was joined
}

// Leadership returns the one under which the batch has run, or nil.
func (t *Ticket) Leadership() *Leadership { return t.leadership }

// RunAsLeader runs commands on the keyspace, and reports true, if this node leads.
// All parts of one batch must run under the same leadership.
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
			l.done()
			return false
		}
		*t = Ticket{leadership: l, arrived: l.lastProposed()}
	}
	run()
	// What the commands saw as expired must be so on every node. If no deletion fits on the disks, lookups go on without that.
	m.keys.Sweep()
	t.seen = l.tail.Load()
	return true
}

// NeedsRead reports whether a batch that has run on the leader must join a ReadIndex. It need not if it waits for the
// commit of a record that was proposed after it arrived, since that too shows that there was no newer leader then.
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
		t.leadership.done()
	}
	*t = Ticket{}
}

// Join has the ticket wait for a read: see [Replica.JoinRead].
func (r *Replica) Join(t *Ticket) (read *Read, joined int) {
	t.loads = r.machine.loads.Load()
	t.read, joined = r.JoinRead()
	return t.read, joined
}

// HasRead reports whether the ticket has an answered read from after the keyspace was last loaded. An earlier one is
// not enough: a snapshot may lack bits until the entries that were committed while it was made have been applied.
func (r *Replica) HasRead(t *Ticket) bool {
	return t.read != nil && t.read.answered() && t.loads == r.machine.loads.Load()
}

// ReadIndex returns the commit index that the ticket's read was answered with.
func (t *Ticket) ReadIndex() uint64 { return t.read.index }

// CaughtUp reports whether this node has applied all that was committed when the batch arrived.
func (r *Replica) CaughtUp(t *Ticket) bool {
	return r.HasRead(t) && r.machine.applied.Load() >= t.read.index
}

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
