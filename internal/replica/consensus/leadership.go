package consensus

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/bloomd-io/bloomd/internal/notify"
)

// A Leadership is one term of this node as the leader: the records that its keyspace has
// made, on their way to a majority. It is kept after it has ended, until the next
// term's first entry tells which of them were committed.
type Leadership struct {
	Term uint64
	// Context ends when the node stops leading.
	Context context.Context
	// Progress fires when an entry is committed, when the leadership ends, and when a hand-over's last batch is done.
	Progress notify.Signal

	maxEntry  int
	cancel    context.CancelFunc
	tail      atomic.Uint64 // the last record made
	committed atomic.Uint64 // the last record that a majority holds
	commits   atomic.Uint64 // how often entries have been committed
	settled   atomic.Bool   // committed is final
	held      atomic.Bool   // a hand-over holds new batches back
	inflight  atomic.Int64  // batches that have run and are not done

	mu       sync.Mutex // guards the rest
	sealed   [][]byte   // the data of entries that wait to be proposed
	filling  []byte     // the data of the entry that takes the next record, or nil
	lastLen  int        // the size of the entry before filling, as a guess at its own
	proposed uint64     // the last record of which any part has been handed to the library
}

func newLeadership(term, held uint64, maxEntry int) *Leadership {
	l := &Leadership{Term: term, proposed: held, maxEntry: maxEntry}
	l.Context, l.cancel = context.WithCancel(context.Background())
	l.tail.Store(held)
	l.committed.Store(held)
	return l
}

// Active reports whether there is a leadership, and it has not ended.
func (l *Leadership) Active() bool { return l != nil && l.Context.Err() == nil }

func (l *Leadership) end() {
	l.cancel()
	l.Progress.Fire()
}

func (l *Leadership) append(record []byte) uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	number := l.tail.Add(1)
	if len(l.filling)+len(record) > l.maxEntry {
		l.seal()
	}
	if len(record) > l.maxEntry {
		l.sealed = append(l.sealed, splitRecord(number, record, l.maxEntry)...)
		return number
	}
	if l.filling == nil {
		l.filling = beginEntry(make([]byte, 0, l.lastLen), number)
	}
	l.filling = appendRecord(l.filling, record)
	return number
}

func (l *Leadership) seal() {
	if l.filling != nil {
		l.sealed, l.filling, l.lastLen = append(l.sealed, l.filling), nil, len(l.filling)
	}
}

// offer passes the next entry to propose, and reports whether there was one and it was taken.
// With onlyFull it leaves the one that is being filled.
func (l *Leadership) offer(onlyFull bool, propose func([]byte) error) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.sealed) == 0 && !onlyFull {
		l.seal()
	}
	if len(l.sealed) == 0 {
		return false
	}
	if l.proposed = l.tail.Load(); propose(l.sealed[0]) != nil {
		return false
	}
	l.sealed[0], l.sealed = nil, l.sealed[1:]
	return true
}

// Backlog returns how many full entries wait to be proposed.
func (l *Leadership) Backlog() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.sealed)
}

func (l *Leadership) lastProposed() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.proposed
}

func (l *Leadership) commit(held uint64) {
	l.committed.Store(held)
	l.commits.Add(1)
	l.Progress.Fire()
}

func (l *Leadership) settle() {
	l.settled.Store(true)
	l.Progress.Fire()
}

// Commits grows whenever entries are committed, also within a large record.
func (l *Leadership) Commits() uint64 { return l.commits.Load() }

// Hold keeps new batches from running, or lets them run again. It reports whether that changed anything.
func (l *Leadership) Hold(hold bool) bool { return l.held.CompareAndSwap(!hold, hold) }

// Held reports whether new batches are kept from running.
func (l *Leadership) Held() bool { return l.held.Load() }

// Idle reports whether every batch is done, and every record committed.
func (l *Leadership) Idle() bool {
	return l.inflight.Load() == 0 && l.committed.Load() == l.tail.Load()
}

// done ends a batch that was counted in inflight.
func (l *Leadership) done() {
	if l.inflight.Add(-1) == 0 && l.held.Load() {
		l.Progress.Fire()
	}
}
