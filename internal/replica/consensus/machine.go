package consensus

import (
	"fmt"
	"sync"
	"sync/atomic"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/notify"
)

// replayBytes is how much of the log is read at a time to load a keyspace.
const replayBytes = 4 << 20

// A Loader fills a keyspace that has been reset from the stored snapshot, and returns its label.
type Loader func(*keyspace.Keyspace) (Label, error)

// The machine applies committed entries. The keyspace holds exactly the records
// up to held, and under a leadership those up to its tail too.
type machine struct {
	keys *keyspace.Keyspace
	log  *Log
	load Loader

	mu      sync.Mutex
	current Summary // guarded by mu
	split   bool    // guarded by mu; the last entry ended inside a record
	pieces  []byte  // guarded by mu; of that record

	// These are published after each batch of entries.
	applied  atomic.Uint64           // the index of the last entry
	held     atomic.Uint64           // the number of the last record
	boundary atomic.Pointer[Summary] // as of the last entry that did not end inside a record
	progress notify.Signal

	// Commands run with gate shared. These fields change only while gate and mu are held exclusively.
	gate       sync.RWMutex
	whole      atomic.Bool // false while the keyspace is being loaded, and after a failure
	leadership atomic.Pointer[Leadership]
	loads      atomic.Uint64 // grows whenever loading begins or ends
}

func (m *machine) exclusively(change func()) {
	m.gate.Lock()
	defer m.gate.Unlock()
	change()
}

func (m *machine) setWhole(whole bool) {
	m.whole.Store(whole)
	m.loads.Add(1)
}

// applyAll needs mu. After an error the keyspace no longer follows the log, and serves nobody.
func (m *machine) applyAll(entries []*pb.Entry) error {
	defer m.progress.Fire()
	for _, e := range entries {
		if err := m.apply(e); err != nil {
			m.exclusively(func() { m.setWhole(false) })
			return fmt.Errorf("applying entry %d of the group's log: %w", e.GetIndex(), err)
		}
	}
	m.publish()
	return nil
}

func (m *machine) publish() {
	if !m.split {
		m.boundary.Store(new(m.current))
	}
	m.applied.Store(m.current.Last.Index)
	if l := m.leadership.Load(); l != nil {
		l.commit(m.current.Records)
	}
}

func (m *machine) apply(e *pb.Entry) (err error) {
	if e.GetIndex() > m.current.Last.Index && e.GetTerm() != m.current.Last.Term {
		if m.stepDown() {
			// The keyspace holds changes that the group never took, and bits cannot be unset.
			err = m.reload(e.GetIndex() - 1)
		}
		m.split, m.pieces = false, nil // a record that the former leader left unfinished will never be finished
	}
	if err != nil || e.GetIndex() <= m.current.Last.Index {
		return err
	}
	at := Point{e.GetTerm(), e.GetIndex()}
	if e.GetType() == pb.EntryConfChange {
		m.current.At = at
		m.current.Members, err = parseMembers(e.GetData())
	} else if len(e.GetData()) > 0 {
		err = m.applyRecords(e.GetData())
	}
	m.current.Last = at
	return err
}

func (m *machine) applyRecords(data []byte) error {
	e, err := parseEntry(data)
	if err == nil && e.piece != nil {
		return m.applyPiece(e.first, e.piece)
	}
	for i := 0; i < len(e.records) && err == nil; i++ {
		err = m.applyRecord(e.first+uint64(i), e.records[i])
	}
	return err
}

func (m *machine) applyPiece(number uint64, p *piece) error {
	if !m.split {
		m.publish()
	}
	m.split = !p.last()
	if number > m.current.Records && m.leadership.Load() == nil {
		if p.offset != uint64(len(m.pieces)) {
			return fmt.Errorf("a piece of record %d is missing", number)
		}
		if p.offset == 0 {
			m.pieces = make([]byte, 0, p.size)
		}
		m.pieces = append(m.pieces, p.data...)
	}
	if !p.last() {
		return nil
	}
	record := m.pieces
	m.pieces = nil
	return m.applyRecord(number, record)
}

func (m *machine) applyRecord(number uint64, record []byte) error {
	if number <= m.current.Records {
		return nil // the snapshot had it
	}
	if number != m.current.Records+1 {
		return fmt.Errorf("record %d follows record %d", number, m.current.Records)
	}
	if m.leadership.Load() == nil { // a leader's own records were applied when they were made
		if err := m.keys.Apply(record); err != nil {
			return err
		}
	}
	m.current.Records = number
	m.held.Store(number)
	return nil
}

// becomeLeader lets commands change the keyspace. It needs mu.
func (m *machine) becomeLeader(l *Leadership) {
	m.exclusively(func() {
		m.leadership.Store(l)
		m.keys.Follow(false)
	})
}

// stepDown ends the leadership, if there is one, fixes which of its records were committed, and
// reports whether it left uncommitted records in the keyspace.
func (m *machine) stepDown() (uncommitted bool) {
	l := m.leadership.Load()
	if l == nil {
		return false
	}
	l.end()
	l.commit(m.current.Records)
	m.exclusively(func() {
		m.keys.Follow(true) // which waits for the sweeper
		if uncommitted = l.tail.Load() > l.committed.Load(); uncommitted {
			m.setWhole(false)
		}
		l.settle()
		m.leadership.Store(nil)
	})
	return uncommitted
}

// reload fills the keyspace anew from the snapshot, and from the log up to index, which is committed. It needs mu.
func (m *machine) reload(index uint64) error {
	m.exclusively(func() { m.setWhole(false) })
	m.keys.Reset()
	label, err := m.load(m.keys)
	if err != nil {
		return err
	}
	m.current, m.split, m.pieces = label.Summary, false, nil
	m.held.Store(label.Records)
	m.publish()
	for m.current.Last.Index < index {
		entries, err := m.log.Entries(m.current.Last.Index+1, index+1, replayBytes)
		if err == nil {
			err = m.applyAll(entries)
		}
		if err != nil {
			return err
		}
	}
	m.exclusively(func() { m.setWhole(true) })
	m.progress.Fire()
	return nil
}

// Fold loads a keyspace with all that a snapshot and its log hold, committed or not.
func Fold(keys *keyspace.Keyspace, load Loader, log *Log, journal Journal) error {
	log.journal = journal
	return (&machine{keys: keys, log: log, load: load}).reload(log.last)
}
