package replica

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/bloomd-io/bloomd/internal/keyspace"
)

// entryOverhead is about what an entry costs on the disk and at a restart, beyond its data.
const entryOverhead = 256

// The machine keeps the keyspace in step with the Raft log. The keyspace holds
// exactly the records up to held, and during a reign those up to its tail too.
type machine struct {
	keys      *keyspace.Keyspace
	log       *entryLog
	snapshots *snapshots
	fail      func(error)

	mu      sync.Mutex    // held to apply
	index   atomic.Uint64 // of the last entry applied
	term    atomic.Uint64 // of the last entry applied that was not void, or of the snapshot
	held    atomic.Uint64 // the last committed record; after a load it may be ahead of index
	unsaved atomic.Int64  // bytes of log since the last snapshot
	split   atomic.Bool   // the last entry ended inside a record
	pieces  []byte        // guarded by mu; of that record
	broken  bool          // guarded by mu
	// progress fires when an entry is stored or applied.
	progress signal

	// Commands run with gate shared. These change only with it and mu exclusive.
	gate  sync.RWMutex
	whole atomic.Bool // false while the keyspace is being filled
	reign atomic.Pointer[reign]
	loads atomic.Uint64 // how often the keyspace has been filled
}

// newMachine starts the keyspace, which stays empty until load.
func newMachine(keys *keyspace.Keyspace, log raft.LogStore, snapshots *snapshots, fail func(error)) *machine {
	m := &machine{keys: keys, snapshots: snapshots, fail: fail}
	m.log = newEntryLog(log, m)
	snapshots.log = m.log
	keys.Follow(true)
	keys.Start(recordLog{m})
	return m
}

// Apply is called by Raft with each committed entry, and returns whether it counts.
func (m *machine) Apply(log *raft.Log) any {
	m.mu.Lock()
	defer m.unlock()
	return m.attempt(func() error { return m.apply(log) }) && !void(log)
}

// StoreConfiguration makes Raft count a change of members as applied, without which no snapshot could follow it.
func (m *machine) StoreConfiguration(index uint64, _ raft.Configuration) {
	m.Apply(&raft.Log{Index: index, Type: raft.LogConfiguration})
}

// Restore is called by Raft once a leader's snapshot is in the store.
func (m *machine) Restore(io.ReadCloser) error {
	m.mu.Lock()
	defer m.unlock()
	if !m.attempt(func() error { m.depose(); return m.load() }) {
		return errors.New("the node has failed")
	}
	return nil
}

// attempt stops the node if change fails: its keyspace no longer follows the log.
func (m *machine) attempt(change func() error) bool {
	if m.broken {
		return false
	}
	if err := change(); err != nil {
		m.broken = true
		m.exclusively(func() { m.whole.Store(false) })
		m.fail(err)
	}
	return !m.broken
}

// unlock wakes those whom the lock turned away in reach.
func (m *machine) unlock() {
	m.mu.Unlock()
	m.progress.fire()
}

func (m *machine) exclusively(change func()) {
	m.gate.Lock()
	defer m.gate.Unlock()
	change()
}

func (m *machine) apply(log *raft.Log) error {
	if log.Index <= m.index.Load() {
		return nil
	}
	if log.Type == raft.LogCommand {
		if err := m.applyCommand(log); err != nil {
			return fmt.Errorf("applying entry %d of the group's log: %w", log.Index, err)
		}
	}
	m.index.Store(max(log.Index, m.index.Load()))
	m.unsaved.Add(int64(len(log.Data)) + entryOverhead)
	return nil
}

func (m *machine) applyCommand(log *raft.Log) error {
	e, err := parseEntry(log.Data)
	if err != nil || void(log) {
		return err
	}
	if e.term != m.term.Load() {
		if m.depose() {
			// The keyspace holds changes that the group never took, and bits cannot be unset.
			if err := m.reload(log.Index - 1); err != nil || log.Index <= m.index.Load() {
				return err
			}
		}
		m.term.Store(e.term)
		m.split.Store(false)
		m.pieces = nil
	}
	if e.piece != nil {
		err = m.applyPiece(e.first, e.piece)
	}
	for i := 0; i < len(e.records) && err == nil; i++ {
		err = m.applyRecord(e.first+uint64(i), e.records[i])
	}
	if r := m.reign.Load(); r != nil && err == nil {
		r.commit(m.held.Load())
	}
	return err
}

func (m *machine) applyPiece(number uint64, p *piece) error {
	m.split.Store(!p.last())
	if number > m.held.Load() && m.reign.Load() == nil {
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
	held := m.held.Load()
	if number <= held {
		return nil // the snapshot had it
	}
	if number != held+1 {
		return fmt.Errorf("record %d follows record %d", number, held)
	}
	if m.reign.Load() == nil { // a reign's records were applied when they were made
		if err := m.keys.Apply(record); err != nil {
			return err
		}
	}
	m.held.Store(number)
	return nil
}

// crown begins a reign, unless a later term has opened already.
func (m *machine) crown(life context.Context, term uint64, equip func(*reign)) *reign {
	m.mu.Lock()
	defer m.unlock()
	if m.broken || m.term.Load() != term {
		return nil
	}
	r := newReign(life, term, m.held.Load())
	equip(r)
	m.exclusively(func() { m.reign.Store(r) })
	m.keys.Follow(false)
	return r
}

// depose settles the reign, if there is one, and reports whether it left uncommitted records in the keyspace.
func (m *machine) depose() (tainted bool) {
	r := m.reign.Load()
	if r == nil {
		return false
	}
	r.end()
	m.exclusively(func() {
		m.keys.Follow(true) // which waits for the sweeper
		r.settle()
		if tainted = r.tail.Load() > r.committed.Load(); tainted {
			m.whole.Store(false)
		}
		m.reign.Store(nil)
	})
	return tainted
}

func (m *machine) load() error { return m.reload(0) }

// reload fills the keyspace anew from the snapshot, and from the log up to index.
func (m *machine) reload(index uint64) error {
	m.exclusively(func() { m.whole.Store(false) })
	label, err := m.snapshots.load(m.keys)
	if err != nil {
		return err
	}
	m.index.Store(label.Index)
	m.held.Store(label.Records)
	m.term.Store(label.Term)
	m.unsaved.Store(0)
	m.split.Store(false)
	m.pieces = nil
	if err := m.replay(index); err != nil {
		return err
	}
	m.exclusively(func() {
		m.loads.Add(1)
		m.whole.Store(true)
	})
	return nil
}

// replay applies the entries up to index, which must be committed and in the log.
func (m *machine) replay(index uint64) error {
	for m.index.Load() < index {
		var log raft.Log
		if err := m.log.GetLog(m.index.Load()+1, &log); err != nil {
			return fmt.Errorf("reading entry %d of the group's log: %w", m.index.Load()+1, err)
		}
		if err := m.apply(&log); err != nil {
			return err
		}
	}
	return nil
}

// maxShortcut is how many entries reach applies by itself.
const maxShortcut = 32

// reach reports whether a committed entry has been applied. Raft tells a follower
// of a commit only with its next message, so reach takes a shortcut: a log
// that has this entry, by index and term, has all before it too, and for good.
func (m *machine) reach(commit commitPoint) bool {
	applied := m.index.Load()
	near := applied < commit.Index && commit.Index-applied <= maxShortcut
	var log raft.Log
	if near && m.reign.Load() == nil && m.whole.Load() &&
		m.log.GetLog(commit.Index, &log) == nil && log.Term == commit.Term && m.mu.TryLock() {
		m.attempt(func() error { return m.replay(commit.Index) })
		m.unlock()
	}
	return m.index.Load() >= commit.Index && m.whole.Load()
}
