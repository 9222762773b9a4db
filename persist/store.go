package persist

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/storage"
	"github.com/bloomd-io/bloomd/persist/internal/journal"
	"github.com/bloomd-io/bloomd/persist/internal/snapshot"
)

// Compaction only saves space, so it does not hold up a shutdown for longer.
const closingCompactionTime = 2 * time.Second

var (
	// ErrUnwritable is wrapped by the error of every change that the disk has refused or failed.
	ErrUnwritable = journal.ErrUnwritable
	// ErrSaveInProgress is returned by [Store.BackgroundSave] while a snapshot is being written.
	ErrSaveInProgress = storage.ErrSaveInProgress

	errClosed    = errors.New("the data directory is closed")
	errImporting = errors.New("this node is still receiving a snapshot from its leader")
)

// A Store keeps a keyspace: a snapshot, and a journal of the changes since.
// It is safe for concurrent use.
type Store struct {
	options   Options
	lock      io.Closer
	keyspace  *keyspace.Keyspace
	snapshots *snapshot.Store
	journal   *journal.Journal
	source    Source
	opened    uint64 // the journal's position at the start

	space    space
	roomLock chan struct{} // held by the first of the writers that wait for room
	stalled  atomic.Bool   // that writer waits for a snapshot

	saveLock                   chan struct{} // held for a snapshot and its compaction, and for good by Close
	closing                    chan struct{}
	stopClaims                 func()                             // closes closing
	stopSave                   atomic.Pointer[context.CancelFunc] // of the latest snapshot
	imports                    atomic.Int32                       // that hold saveLock or wait for it
	saving, compacting         context.Context
	stopSaving, stopCompacting context.CancelFunc
	awaited                    atomic.Int32 // callers who wait for a snapshot
	scheduler                  sync.WaitGroup
	closeOnce                  sync.Once
	closeErr                   error

	mu      sync.Mutex
	history history // guarded by mu
}

// Open recovers the data of a directory, which it creates if need be, into a
// new keyspace, and starts the keyspace on the directory's journal.
func Open(options Options, ks *keyspace.Keyspace) (*Store, error) {
	began := time.Now()
	s, err := openStore(options, ks, func(s *Store, label snapshot.Label) (Replay, error) {
		if label.Journal == nil || label.Meta != nil {
			return nil, fmt.Errorf("the data directory %s belongs to a member of a group: "+
				"start it with its --raft-addr and --peers, or use another directory", options.Dir)
		}
		_, err := s.snapshots.Load(ks)
		return func(record []byte, _ uint64) error { return ks.Apply(record) }, err
	})
	if err != nil {
		return nil, err
	}
	s.options.Logger.Info("data loaded", "dir", options.Dir, "snapshot_bytes", s.snapshots.Bytes(),
		"journal_bytes", s.unsaved(), "took", time.Since(began).Round(time.Millisecond))
	s.prepare(single{ks})
	ks.Start(storeLog{s.journal, s, func() error { return nil }})
	s.scheduler.Go(s.schedule)
	return s, nil
}

// openStore locks a directory, and replays its journal to what begin returns.
func openStore(options Options, ks *keyspace.Keyspace, begin func(*Store, snapshot.Label) (Replay, error)) (*Store, error) {
	options = options.withDefaults()
	lock, snapshots, err := openSnapshots(options)
	if err != nil {
		return nil, err
	}
	s := &Store{
		options: options, lock: lock, keyspace: ks, snapshots: snapshots,
		saveLock: make(chan struct{}, 1), roomLock: make(chan struct{}, 1), closing: make(chan struct{}),
	}
	s.space.forSnapshots, s.space.forDeletes = openReserve(options, snapshotReserveFile), openReserve(options, deleteReserveFile)
	snapshots.Allowance = func() int64 { return s.bound() - s.journal.DiskBytes() }
	replay, err := begin(s, snapshots.Label())
	if err == nil {
		setup := options.journal()
		setup.PermitSpare, setup.Replayed = s.permitSpare, func() error { return takeOver(options, snapshots) }
		s.journal, err = journal.Open(setup, journal.Start(*snapshots.Label().Journal), replay)
	}
	if err != nil {
		lock.Close()
		return nil, err
	}
	s.SetFsync(options.Fsync)
	s.opened, s.history.lastSave = uint64(s.journal.Tail()), time.Now()
	s.stopClaims = sync.OnceFunc(func() { close(s.closing) })
	s.saving, s.stopSaving = context.WithCancel(context.Background())
	s.compacting, s.stopCompacting = context.WithCancel(s.saving)
	return s, nil
}

// prepare readies the store for snapshots, once the keyspace is loaded.
func (s *Store) prepare(source Source) {
	s.source = source
	s.snapshots.Tidy()
	s.stats()
	s.reviewSpace(nil)
}

// unsaved returns the bytes of records that a restart would replay.
func (s *Store) unsaved() int64 {
	saved := s.snapshots.Label().Journal.Position // before the tail, which is never behind it
	return int64(uint64(s.journal.Tail()) - saved)
}

// SetFsync changes the mode for all later replies.
func (s *Store) SetFsync(mode Fsync) { s.journal.SetLazy(mode == EverySec) }

// Close writes a last snapshot, which makes the next start quick, and closes the keyspace and the directory.
// A snapshot that fails is no error, as long as the journal has every change.
func (s *Store) Close() error {
	s.closeOnce.Do(func() {
		defer time.AfterFunc(closingCompactionTime, s.stopCompacting).Stop()
		s.stopScheduling()
		saveErr := s.saveAndCompact()
		if err := s.release(); err != nil {
			s.closeErr = errors.Join(saveErr, err)
		} else if saveErr != nil {
			s.options.Logger.Warn("stopping without a last snapshot", "error", saveErr)
		}
	})
	return s.closeErr
}

// CloseWithoutSave is Close without the snapshot. The journal keeps every change.
func (s *Store) CloseWithoutSave() error {
	s.closeOnce.Do(func() {
		s.stopSaving()
		s.stopScheduling()
		s.closeErr = s.release()
	})
	return s.closeErr
}

// stopScheduling waits for a snapshot that is under way, and keeps saveLock.
func (s *Store) stopScheduling() {
	s.awaited.Add(1)
	s.stopClaims()
	s.scheduler.Wait()
	s.saveLock <- struct{}{}
}

func (s *Store) release() error {
	s.stopSaving()
	s.keyspace.Close()
	return errors.Join(s.journal.Close(), s.lock.Close())
}
