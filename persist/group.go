package persist

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/persist/internal/disk"
	"github.com/bloomd-io/bloomd/persist/internal/snapshot"
)

// ErrSingleNode is returned by [OpenSnapshots] for a directory that [ConvertToGroup] has to convert first.
var ErrSingleNode = errors.New("the data directory holds a single node's data")

const (
	// A member that has less free space than this could soon neither log nor snapshot.
	minFreeBytes = 16 << 20
	// Writes that free space may use that reserve, down to this.
	lastFreeBytes = 256 << 10
	// The reserve has room for the records up to this size that are under way.
	smallRecord = 256 << 10
)

var (
	errNearlyFull = fmt.Errorf("%w: no space left on device, but for a reserve of %d MiB", ErrUnwritable, minFreeBytes>>20)
	started       = time.Now()
)

// Snapshots is the data directory of a member of a group: a snapshot without a
// journal. It is safe for concurrent use.
type Snapshots struct {
	options Options
	lock    io.Closer
	store   *snapshot.Store
	loaded  atomic.Pointer[keyspace.Keyspace]

	nextCheck atomic.Int64 // when available looks at the disk again, in time since started
	free      atomic.Int64
}

// An Export is a snapshot as a stream of known size, for [Snapshots.Import].
type Export = snapshot.Export

// OpenSnapshots opens a group member's directory, which it creates if need be.
func OpenSnapshots(options Options) (*Snapshots, error) {
	options = options.withDefaults()
	lock, store, err := openSnapshots(options, func() (snapshot.Label, error) { return snapshot.Label{}, nil })
	if err != nil {
		return nil, err
	}
	if store.Label().Journal != nil {
		lock.Close()
		return nil, fmt.Errorf("%w: %s", ErrSingleNode, options.Dir)
	}
	if err := takeOver(options, store); err != nil {
		lock.Close()
		return nil, err
	}
	// A conversion leaves the journal, which is empty by then, and the reserves.
	for _, name := range []string{journalDir, snapshotReserveFile, deleteReserveFile} {
		if err := options.fs.RemoveAll(options.path(name)); err != nil {
			lock.Close()
			return nil, fmt.Errorf("removing a single node's files: %w", err)
		}
	}
	s := &Snapshots{options: options, lock: lock, store: store}
	s.free.Store(disk.Available(options.fs, options.Dir))
	return s, nil
}

// ConvertToGroup turns a single node's directory, in one step and for good,
// into a member's whose snapshot holds all of its data and has no metadata.
func ConvertToGroup(options Options) error {
	ks := keyspace.New(keyspace.Options{Stored: true})
	ks.Follow(true) // nothing expires, so nothing changes after the snapshot
	s, err := Open(options, ks)
	if err != nil {
		return err
	}
	s.stopScheduling()
	if err = s.saveAndCompact(); err == nil {
		err = s.snapshots.Relabel(snapshot.Label{})
	}
	return errors.Join(err, s.release())
}

// ConvertToSingle turns a member's directory into a single node's, with the data of its snapshot.
func ConvertToSingle(options Options) error {
	s, err := OpenSnapshots(options)
	if err != nil {
		return err
	}
	start, err := s.options.createJournal()
	if err == nil {
		err = s.store.Relabel(start)
	}
	return errors.Join(err, s.Close())
}

// available returns the disk's free bytes, as they were a moment ago.
func (s *Snapshots) available() int64 {
	now, next := time.Since(started), s.nextCheck.Load()
	if int64(now) >= next && s.nextCheck.CompareAndSwap(next, int64(now+scheduleInterval)) {
		s.free.Store(disk.Available(s.options.fs, s.options.Dir))
	}
	return s.free.Load()
}

// Writable returns an error that wraps [ErrUnwritable] while the disk is nearly full. It is cheap.
func (s *Snapshots) Writable() error {
	if s.available() < minFreeBytes {
		return errNearlyFull
	}
	return nil
}

// Exhausted reports whether the disk lacks the room even for writes that free space. It is cheap.
func (s *Snapshots) Exhausted() bool { return s.available() < lastFreeBytes }

// Fits refuses a large write unless there is room for it in the log and again in the next snapshot.
func (s *Snapshots) Fits(claim keyspace.Claim) error {
	if claim.Bytes <= smallRecord {
		return nil
	}
	need := 2*claim.Bytes + minFreeBytes
	if claim.Purpose != keyspace.Keep {
		need = claim.Bytes + lastFreeBytes
	}
	if free := disk.Available(s.options.fs, s.options.Dir); free < need {
		return errNoRoom(need, free)
	}
	return nil
}

// SetMeta replaces the metadata of the snapshot, atomically.
func (s *Snapshots) SetMeta(meta []byte) error { return s.store.Relabel(snapshot.Label{Meta: meta}) }

// Meta returns the metadata of the snapshot, or nil if there is none.
func (s *Snapshots) Meta() []byte { return s.store.Label().Meta }

// Bytes returns the size of the snapshot on the disk.
func (s *Snapshots) Bytes() int64 { return s.store.Bytes() }

// Load puts the snapshot, if there is one, into a keyspace that is new or has been reset.
func (s *Snapshots) Load(ks *keyspace.Keyspace) error {
	s.loaded.Store(ks)
	return s.store.Load(ks)
}

// Save stores a snapshot of the keyspace that was last loaded, and finishes it.
// It gives way to other work. Before anything that it has copied can reach the
// disk it calls durable, which must make the keyspace's log durable up to its present tail.
func (s *Snapshots) Save(ctx context.Context, snap *keyspace.Snapshot, meta []byte, durable func() error) error {
	err := s.store.Save(ctx, snap, groupLog{meta, durable}, nil)
	if ks := s.loaded.Load(); disk.IsFull(err) && ks != nil {
		_ = s.store.Reclaim(ctx, ks.Snapshot(), durable) // for the next attempt; this one's error says enough
	}
	s.store.Compact(ctx, nil)
	if err != nil {
		return fmt.Errorf("writing a snapshot: %w", err)
	}
	return nil
}

type groupLog struct {
	meta    []byte
	durable func() error
}

func (l groupLog) Sync() error { return l.durable() }

func (l groupLog) Checkpoint() (snapshot.Label, error) {
	return snapshot.Label{Meta: l.meta}, l.durable()
}

// Export returns the snapshot as it is now. It never waits for a save or an import.
func (s *Snapshots) Export() (*Export, error) { return s.store.Export() }

// Import replaces the snapshot with an exported one and gives it meta, or
// changes nothing. The keyspace must be reset and loaded before the next Save.
func (s *Snapshots) Import(stream io.Reader, meta []byte) error {
	if err := s.store.Import(stream, snapshot.Label{Meta: meta}); err != nil {
		return fmt.Errorf("importing a snapshot: %w", err)
	}
	return nil
}

// Close waits for a save or an import that is under way, and unlocks the directory.
func (s *Snapshots) Close() error {
	s.store.Tidy()
	return s.lock.Close()
}
