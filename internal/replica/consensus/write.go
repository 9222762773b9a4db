package consensus

import (
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"
)

// A Write is what the library wants stored, under one sync. One goroutine at a time does this with it:
//
//  1. If there is a Snapshot, store the one received under that label, and call Installed.
//  2. Call Append, and if that says so, sync the journal.
//  3. Call Done.
//
// If the disk is full, it waits. After any other error the node must stop.
type Write struct {
	r        *Replica
	messages []*pb.Message

	Snapshot *Label
	Position uint64 // where the replay after Snapshot starts
	Bytes    int    // an upper bound of its records' size
	Entries  int
}

// recordOverhead bounds what a record, and each entry in it, takes beside the data.
const recordOverhead = 48

// NextWrite returns all that is to be stored, up to any further snapshot, or nil.
func (r *Replica) NextWrite() *Write {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.writes) == 0 || r.stopped {
		return nil
	}
	n := 1 + slices.IndexFunc(r.writes[1:], func(m *pb.Message) bool { return m.GetSnapshot() != nil })
	if n == 0 {
		n = len(r.writes)
	}
	w := &Write{r: r, messages: r.writes[:n:n]}
	r.writes = slices.Clone(r.writes[n:])
	for _, m := range w.messages {
		if len(m.GetEntries()) > 0 || m.GetTerm() != 0 && (m.GetTerm() != r.written.Term || m.GetVote() != r.written.Vote) {
			w.Bytes += recordOverhead
		}
		for _, e := range m.GetEntries() {
			w.Bytes, w.Entries = w.Bytes+len(e.GetData())+recordOverhead, w.Entries+1
		}
	}
	if first := w.messages[0]; first.GetSnapshot() != nil {
		summary, _ := ParseSummary(first.GetSnapshot()) // Step has checked it
		w.Snapshot = &Label{Summary: summary, State: stateAfter(r.written, first)}
		w.Snapshot.State.Commit = summary.Last.Index
		r.Log.mu.Lock()
		defer r.Log.mu.Unlock()
		w.Position = r.Log.end
	}
	return w
}

func stateAfter(state HardState, m *pb.Message) HardState {
	if m.GetTerm() == 0 {
		return state
	}
	return HardState{m.GetTerm(), m.GetVote(), m.GetCommit()}
}

// DropIfReplaced gives the write up, and reports true, if a snapshot has come since that makes its entries needless, or the replica has stopped.
// It lets a node whose disk has no room for them go on.
func (w *Write) DropIfReplaced() bool {
	r := w.r
	r.mu.Lock()
	defer r.mu.Unlock()
	at := slices.IndexFunc(r.writes, func(m *pb.Message) bool { return m.GetSnapshot() != nil })
	if at < 0 {
		return r.stopped
	}
	// The snapshot's label will store the term and the vote. The responses of these writes are dropped, as any message may be.
	for _, m := range slices.Concat(w.messages, r.writes[:at]) {
		r.written = stateAfter(r.written, m)
	}
	r.writes = r.writes[at:]
	return true
}

// Installed drops the log, and loads the keyspace from the snapshot that has taken its place.
func (w *Write) Installed() error {
	m, log := &w.r.machine, w.r.Log
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stepDown()
	log.mu.Lock()
	log.reset(*w.Snapshot, w.Position)
	log.mu.Unlock()
	return m.reload(0)
}

// Append passes the records to the journal, and reports whether there were any.
// A commit index alone is not worth one: it goes with the next.
func (w *Write) Append() (sync bool) {
	r := w.r
	for _, m := range w.messages {
		before := r.written
		r.written = stateAfter(before, m)
		if len(m.GetEntries()) > 0 || r.written.Term != before.Term || r.written.Vote != before.Vote {
			r.Log.append(r.written, m.GetEntries())
			sync = true
		}
	}
	return sync
}

// Done lets the node act on what is now durable.
func (w *Write) Done() {
	w.r.do(func() {
		for _, m := range w.messages {
			if entries := m.GetEntries(); len(entries) > 0 {
				w.r.storedTerm = entries[len(entries)-1].GetTerm()
			}
			w.r.respond(m)
		}
		w.r.durable.Store(w.r.written.Term)
	})
}

// Durable returns a term and an index that this node has stored, and so can never fall behind. Peers remember them: see [Replica.CheckSeen].
func (r *Replica) Durable() Point { return Point{r.durable.Load(), r.Applied().Index} }

// CheckSeen returns ErrOldCopy if this node is behind a result of Durable that a peer remembers.
func (r *Replica) CheckSeen(seen Point) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if seen.Term > r.term || seen.Index > r.last {
		return ErrOldCopy
	}
	return nil
}
