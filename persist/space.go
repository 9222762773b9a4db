package persist

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/persist/internal/disk"
)

const (
	// The directory stays within boundFactor times the filters' memory plus boundExtra, as docs/durability.md says.
	boundFactor = 3
	boundExtra  = 500_000_000

	// Below this many of the journal's smallest segments, a disk counts as full.
	minRoomSegments = 4
)

var (
	errJournalShare = errors.New("no space left on device, but for what a snapshot needs to shrink the journal")
	errJournalLimit = errors.New("the journal has reached its limit, and only a snapshot can shorten it")
	errFull         = fmt.Errorf("%w: no space left on device, but for a reserve that lets filters be deleted", ErrUnwritable)
)

// space is how a store shares its disk between the journal, the snapshot and the reserves.
//
// Three reserves make deletions work on a disk that is full to the last byte:
// the end of the journal's segments takes their records, forDeletes lets the
// snapshot drop whole tables, and forSnapshots lets it rewrite one table at a time.
type space struct {
	forSnapshots, forDeletes *reserveFile
	memory                   atomic.Int64          // of the filters, lately: claims cannot take the keyspace's locks
	full                     atomic.Pointer[error] // why writes that free nothing are refused
	inUse                    sync.Mutex            // held by a snapshot, during which the free space says little
}

func (s *Store) available() int64 { return disk.Available(s.options.FS, s.options.Dir) }

// freeSpace returns the free space that is not owed to a reserve.
func (s *Store) freeSpace() int64 {
	return s.available() - s.space.forSnapshots.lacks() - s.space.forDeletes.lacks()
}

// bound returns the most that the journal and the snapshot may take together.
func (s *Store) bound() int64 {
	return boundFactor*s.space.memory.Load() + s.options.boundExtra - s.space.forSnapshots.target.Load() - s.space.forDeletes.target.Load()
}

// journalLimit rises by a byte for every two that a snapshot copies. So writers that
// outrun the snapshot go on at its pace, rather than stop until it ends.
func (s *Store) journalLimit() int64 {
	memory := s.space.memory.Load()
	limit := s.bound() - s.snapshots.PeakBytes(memory) - max(memory-s.snapshots.Copied(), 0)/2
	// Right after a large deletion the snapshot is beyond the bound, and that must not stop writers.
	return max(limit, memory+s.options.boundExtra*5/8)
}

// permitOnDisk lets the journal take half of the room that it has. The snapshot that replaces it may need the rest.
func (s *Store) permitOnDisk(size int64) error {
	if s.freeSpace()-size < s.journal.DiskBytes()+size {
		return errJournalShare
	}
	return nil
}

// permit is permitOnDisk within the bound, which only one record that is larger than all of it may pass.
func (s *Store) permit(size int64) error {
	if held := s.journal.DiskBytes(); held+size > s.journalLimit() && held > size/2 && s.unsaved() > 0 {
		return errJournalLimit
	}
	return s.permitOnDisk(size)
}

func (s *Store) permitSpare(size int64) error {
	if s.stalled.Load() {
		return errJournalLimit // the room goes to the writer that waits for it
	}
	return s.permit(size)
}

// keepForDeletes sizes the reserve for a few manifests.
func (s *Store) keepForDeletes() {
	s.space.forDeletes.keep(roundUp(4*s.snapshots.ManifestBytes()+1, s.options.segmentSize))
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

// reviewSpace refills the reserves, and decides whether the disk is full. It needs space.inUse.
func (s *Store) reviewSpace(saveErr error) {
	minRoom := minRoomSegments * s.options.segmentSize
	s.keepForDeletes()
	s.space.forSnapshots.keep(minRoom + min(roundUp(max(s.space.memory.Load(), s.snapshots.Bytes()), minRoom), 2*s.snapshots.TableSize))

	var full error
	if free := s.freeSpace(); free < 0 || free+s.journal.DiskBytes() < minRoom {
		full = errFull
	}
	// Can the journal take a small write? Asking also makes a segment if its reserve has been used.
	if least := (keyspace.Claim{Bytes: s.options.segmentSize / 8}); s.journal.TryClaim(least) {
		s.journal.Unclaim(least.Bytes)
	} else if err := s.journal.ClaimNow(least, s.permit); err == nil {
		s.journal.Unclaim(least.Bytes)
	} else if full == nil && (saveErr != nil || !isShortage(err)) && s.journal.Writable() == nil {
		full = err
	}

	if full == nil {
		if s.space.full.Swap(nil) != nil {
			s.options.Logger.Info("accepting writes again")
		}
	} else if s.space.full.Swap(&full) == nil {
		s.options.Logger.Error("refusing writes; lookups and deletions go on", "error", full)
	}
}

// writeError returns why writes that free nothing are refused.
func (s *Store) writeError() error {
	if full := s.space.full.Load(); full != nil {
		return *full
	}
	return s.journal.Writable()
}

// makeRoom comes before a snapshot. On a disk that may be too small for it, it opens
// the reserves and gives back the space of what was deleted, which the snapshot would do only at its end.
func (s *Store) makeRoom(ctx context.Context, deleted bool) {
	free := s.available()
	if disk.IsFull(s.past().err) {
		free = 0 // a quota does not show in the free space
	}
	if free < 2*s.space.forSnapshots.target.Load() {
		s.space.forSnapshots.spend(nil)
	}
	if !deleted || free > 2*s.space.memory.Load()+s.snapshots.TableSize {
		return
	}
	if free < s.space.forDeletes.target.Load() {
		s.space.forDeletes.spend(nil)
	}
	cut, err := s.source.Cut()
	if err == nil {
		err = s.snapshots.Reclaim(ctx, cut.Snapshot(), (&cutLog{ctx: ctx, journal: s.journal, cut: cut}).Sync)
	}
	if err != nil {
		s.options.Logger.Debug("not all space of deleted filters could be freed before the snapshot", "error", err)
	}
	s.keepForDeletes()
}
