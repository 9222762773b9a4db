package replica

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/bloomd-io/bloomd/internal/keyspace"
)

// A reign is one term of this node as the leader: the records that its keyspace
// has made, on their way to a majority. It outlasts the leadership, until the
// next term's first entry tells which of them were committed.
type reign struct {
	term uint64
	// leading ends with the leadership.
	leading context.Context
	end     context.CancelFunc

	tail      atomic.Uint64 // the last record made
	committed atomic.Uint64 // the last record that a majority holds
	entries   atomic.Uint64 // committed ones: a sign of progress within a large record
	settled   atomic.Bool   // committed is final
	progress  signal

	refusal       atomic.Pointer[error]     // why changes are refused, if they are
	exhausted     atomic.Bool               // even those that free space are
	sentAt        atomic.Pointer[time.Time] // of the entry in flight
	handing       atomic.Bool               // a hand-over holds new requests back
	waits         atomic.Uint64             // calls of wait that had to, ever
	waitsAtCommit atomic.Uint64             // that count at the last commit, before those whom it served could come back
	passengers    atomic.Int64              // batches between admission and confirmation

	mu      sync.Mutex
	sealed  [][]byte                 // guarded by mu
	filling []byte                   // guarded by mu
	lastLen int                      // guarded by mu; of the entry before filling
	matched map[raft.ServerID]uint64 // guarded by mu; how far each member has the log
	due     chan struct{}

	proof *proof
}

func newReign(life context.Context, term, held uint64) *reign {
	r := &reign{term: term, matched: map[raft.ServerID]uint64{}, due: make(chan struct{}, 1)}
	r.leading, r.end = context.WithCancel(life)
	r.tail.Store(held)
	r.committed.Store(held)
	return r
}

func (r *reign) leads() bool { return r != nil && r.leading.Err() == nil }

func (r *reign) append(record []byte) uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	number := r.tail.Add(1)
	if len(r.filling)+len(record) > maxEntry {
		r.seal()
	}
	if len(record) > maxEntry {
		r.sealed = append(r.sealed, splitRecord(r.term, number, record)...)
		return number
	}
	if r.filling == nil {
		r.filling = beginEntry(make([]byte, 0, r.lastLen), r.term, number)
	}
	r.filling = appendRecord(r.filling, record)
	return number
}

func (r *reign) seal() {
	if r.filling != nil {
		r.sealed, r.filling, r.lastLen = append(r.sealed, r.filling), nil, len(r.filling)
	}
}

// take returns the next entry to send, or nil.
func (r *reign) take() (entry []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.sealed) == 0 {
		r.seal()
	}
	if len(r.sealed) > 0 {
		entry, r.sealed[0] = r.sealed[0], nil
		r.sealed = r.sealed[1:]
	}
	return entry
}

// gather waits until the count of waits has reached a goal, unless a full entry is due.
func (r *reign) gather(goal uint64, most time.Duration) {
	timer := time.NewTimer(most)
	defer timer.Stop()
	for r.waits.Load() < goal && !r.backlogged() {
		select {
		case <-r.due:
		case <-timer.C:
			return
		}
	}
}

func (r *reign) backlogged() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.sealed) > 0
}

// flush has the records sent. Append does not, so that a batch's records share an entry.
func (r *reign) flush() {
	select {
	case r.due <- struct{}{}:
	default:
	}
}

// commit notes an entry of this reign that Raft has committed.
func (r *reign) commit(held uint64) {
	r.waitsAtCommit.Store(r.waits.Load())
	r.committed.Store(held)
	r.entries.Add(1)
	r.progress.fire()
}

func (r *reign) match(member raft.ServerID, index uint64) {
	r.mu.Lock()
	r.matched[member] = index
	r.mu.Unlock()
	if r.handing.Load() {
		r.progress.fire()
	}
}

func (r *reign) matchOf(member raft.ServerID) uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.matched[member]
}

func (r *reign) settle() {
	r.settled.Store(true)
	r.progress.fire()
}

// wait reports whether a majority holds a record. It gives up when no entry is committed for that long.
func (r *reign) wait(ctx context.Context, record uint64, patience time.Duration) bool {
	if r.committed.Load() >= record {
		return true
	}
	r.waits.Add(1)
	r.flush()
	for {
		before := r.entries.Load()
		known := r.progress.await(ctx, patience, func() bool { return r.committed.Load() >= record || r.settled.Load() })
		if known || ctx.Err() != nil || r.entries.Load() == before {
			return r.committed.Load() >= record
		}
	}
}

// stalled reports whether an entry has been in flight for that long, as when a majority answers but cannot write.
func (r *reign) stalled(patience time.Duration) bool {
	sentAt := r.sentAt.Load()
	return sentAt != nil && time.Since(*sentAt) > patience
}

// recordLog is the keyspace's log in a group.
type recordLog struct{ m *machine }

func (l recordLog) Claim(c keyspace.Claim) error    { return l.m.snapshots.store.Fits(c) }
func (l recordLog) ClaimNow(c keyspace.Claim) error { return l.Claim(c) }
func (l recordLog) Unclaim(int64)                   {}
func (l recordLog) Room(bytes int64) error          { return l.Claim(keyspace.Claim{Bytes: bytes}) }

func (l recordLog) Writable(purpose keyspace.Purpose) error {
	r := l.m.reign.Load()
	if !r.leads() {
		return ErrUnavailable
	}
	if refusal := r.refusal.Load(); refusal != nil && (purpose == keyspace.Keep || r.exhausted.Load()) {
		return *refusal
	}
	return nil
}

// Append always finds a reign: one is removed only while no write is under way.
func (l recordLog) Append(record []byte) keyspace.Position {
	return keyspace.Position(l.m.reign.Load().append(record))
}

func (l recordLog) Tail() keyspace.Position {
	if r := l.m.reign.Load(); r != nil {
		return keyspace.Position(r.tail.Load())
	}
	return keyspace.Position(l.m.held.Load())
}

// backlogPatience is how long a backlog may make no progress before its maker goes on.
const backlogPatience = 2 * time.Second

// Wait sends the records on their way, and promises nothing: a later leader may give
// their numbers to others, so [Client.Confirm], which knows the reign, has the last word.
// It waits only behind a backlog, so that a pipeline of merges cannot pile them up in memory.
func (l recordLog) Wait(position keyspace.Position) error {
	if r := l.m.reign.Load(); r != nil {
		r.flush()
		if r.backlogged() {
			r.wait(r.leading, uint64(position), backlogPatience)
		}
	}
	return nil
}
