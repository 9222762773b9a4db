package persist

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/persist/internal/disk"
	"github.com/bloomd-io/bloomd/persist/internal/journal"
	"github.com/bloomd-io/bloomd/persist/internal/snapshot"
)

// The errors of [OpenMember] for a directory that has to be converted first.
var (
	// ErrSingleNode asks for [ConvertToMember]. A new directory is a single node's.
	ErrSingleNode = errors.New("the data directory holds a single node's data")
	// ErrNoJournal asks for [AddJournal].
	ErrNoJournal = errors.New("the data directory is a member's of format 1")
)

// A DamageError says that a file cannot give back what was stored in it.
type DamageError = disk.DamageError

// A Member is the store of a member of a group. Its journal holds the group's log,
// whose records mean nothing here, and its snapshot has metadata that says where that log stands.
type Member struct{ *Store }

// A Replay takes the journal's next record, and the position after it.
type Replay = journal.Replay

// An Export is a snapshot as a stream of known size, for [Member.Import].
type Export = snapshot.Export

// OpenMember opens a member's directory. It gives begin the snapshot's metadata and
// the position of the first record, and then the records to what that returns.
// The keyspace stays as it is until Load, and no snapshot is taken until Start.
func OpenMember(options Options, ks *keyspace.Keyspace, begin func(meta []byte, position uint64) (Replay, error)) (*Member, error) {
	s, err := openStore(options, ks, func(s *Store, label snapshot.Label) (Replay, error) {
		switch {
		case label.Journal == nil:
			return nil, fmt.Errorf("%w: %s", ErrNoJournal, options.Dir)
		case label.Meta == nil:
			return nil, fmt.Errorf("%w: %s", ErrSingleNode, options.Dir)
		}
		return begin(label.Meta, label.Journal.Position)
	})
	if err != nil {
		return nil, err
	}
	return &Member{s}, nil
}

// Start begins to take snapshots from a source when they are due.
func (m *Member) Start(source Source) {
	m.prepare(source)
	m.scheduler.Go(m.schedule)
}

// Stop ends a snapshot under way and every wait for room, so that the owner's goroutines can end. A close follows.
func (m *Member) Stop() {
	m.stopSaving()
	m.stopClaims()
}

// Log returns what grants room in the journal. A claim that waits for a snapshot ends when giveUp returns an error.
func (m *Member) Log(giveUp func() error) keyspace.Log { return storeLog{m.journal, m.Store, giveUp} }

// WriteError returns why writes that free nothing are refused.
func (m *Member) WriteError() error { return m.writeError() }

// Memory returns that of the filters, as of a moment ago.
func (m *Member) Memory() int64 { return m.space.memory.Load() }

// Room returns how much of the disk would be free if the journal were empty.
func (m *Member) Room() int64 { return max(m.freeSpace()+m.journal.DiskBytes(), 0) }

// Append adds a record to the journal, and returns the position after it.
func (m *Member) Append(record []byte) uint64 { return uint64(m.journal.Append(record)) }

// Tail returns the position after the last record.
func (m *Member) Tail() uint64 { return uint64(m.journal.Tail()) }

// Sync makes every record durable.
func (m *Member) Sync() error { return m.journal.Sync() }

// Scan passes the records from one's position on to visit, until that returns false.
func (m *Member) Scan(from uint64, visit func(record []byte) bool) error {
	return m.journal.Scan(from, visit)
}

// Meta returns the metadata of the snapshot.
func (m *Member) Meta() []byte { return m.snapshots.Label().Meta }

// SetMeta replaces it, atomically. No snapshot may be under way.
func (m *Member) SetMeta(meta []byte) error {
	return m.snapshots.Relabel(snapshot.Label{Journal: m.snapshots.Label().Journal, Meta: meta})
}

// Load puts the snapshot into the keyspace, which is new or has been reset, and returns that snapshot's metadata.
func (m *Member) Load() (meta []byte, _ error) {
	label, err := m.snapshots.Load(m.keyspace)
	return label.Meta, err
}

// Export returns the snapshot as it is now. It never waits for a save or an import.
func (m *Member) Export() (*Export, error) { return m.snapshots.Export() }

// Import replaces the snapshot with an exported one, or changes nothing. It ends any save under way.
// If the disk has no room for it, the error wraps [ErrUnwritable]. After accept, it waits for room instead.
//
// Once the snapshot has arrived whole, accept gives its metadata and the position where its
// replay starts, or refuses it. Once it is stored, installed must load it, and stop using the records before that.
func (m *Member) Import(stream io.Reader, accept func() (meta []byte, position uint64, _ error), installed func() error) error {
	m.imports.Add(1)
	defer m.imports.Add(-1)
	if !m.preemptSave() {
		return errClosed
	}
	defer func() { <-m.saveLock }()
	m.space.inUse.Lock()
	defer m.space.inUse.Unlock()
	if m.writeError() != nil {
		m.space.forSnapshots.spend(nil)
	}

	var start journal.Start
	err := m.snapshots.Import(stream, func() (snapshot.Label, error) {
		meta, position, err := accept()
		if err == nil {
			start, err = m.journal.Checkpoint(position)
		}
		return label(start, meta), err
	}, m.roomForAccepted())
	if err == nil {
		err = installed()
	} else if disk.IsFull(err) {
		err = fmt.Errorf("%w: %w", ErrUnwritable, err)
	}
	if err != nil {
		return fmt.Errorf("importing a snapshot: %w", err)
	}
	m.journal.Release(start)
	freed := m.stats().Freed
	m.updateHistory(func(h *history) { h.err, h.freed, h.freedAtAttempt = nil, freed, freed })
	return nil
}

// roomForAccepted returns what waits for room for a snapshot that the group's log already counts on, and that
// therefore cannot be refused any more. Room was kept for its manifest, so this is needed only if another program has taken that.
func (m *Member) roomForAccepted() func() bool {
	attempts := 0
	return func() bool {
		m.space.forSnapshots.spend(nil)
		if attempts++; attempts > 1 {
			m.space.forDeletes.spend(nil)
		}
		if attempts == 3 {
			m.options.Logger.Warn("the disk is full, and the leader's snapshot waits for room")
		}
		select {
		case <-m.saving.Done():
			return false
		case <-time.After(stallPoll):
			return true
		}
	}
}

// Clear is Import for a snapshot that holds nothing, and replaces the whole journal. It works on a full disk.
// Nothing may be appended from accept's return until cleared's.
func (m *Member) Clear(accept func() (meta []byte, _ error), cleared func() error) error {
	return m.Import(snapshot.Empty(), func() ([]byte, uint64, error) {
		meta, err := accept()
		if err == nil {
			m.space.forDeletes.spend(nil)
		}
		return meta, m.Tail(), err
	}, cleared)
}
