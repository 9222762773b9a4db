package persist

import (
	"errors"
	"fmt"
	"time"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/persist/internal/disk"
	"github.com/bloomd-io/bloomd/persist/internal/journal"
)

// stallPoll is how often the first of the waiting writers looks for room.
const stallPoll = 5 * time.Millisecond

// storeLog is the [keyspace.Log] of a single node: the journal, within the room that the store gives it.
type storeLog struct {
	*journal.Journal
	s      *Store
	giveUp func() error // ends a wait for a snapshot
}

func (l storeLog) Writable(keyspace.Purpose) error { return l.Journal.Writable() }

func (l storeLog) Claim(c keyspace.Claim) error {
	if c.Purpose != keyspace.Keep {
		return l.claimToFree(c, l.Journal.Claim)
	}
	if l.s.space.full.Load() == nil && l.TryClaim(c) {
		return nil
	}
	return l.s.awaitRoom(c, l.giveUp)
}

func (l storeLog) ClaimNow(c keyspace.Claim) error {
	if c.Purpose != keyspace.Keep {
		return l.claimToFree(c, l.Journal.ClaimNow)
	}
	if err := l.s.writeError(); err != nil {
		return err
	}
	if l.TryClaim(c) { // ClaimNow would wait while a spare segment is made
		return nil
	}
	return l.Journal.ClaimNow(c, l.s.permitOnDisk)
}

// claimToFree may take any room that there is, and waits for no snapshot.
func (l storeLog) claimToFree(c keyspace.Claim, claim func(keyspace.Claim, journal.Permit) error) error {
	err := claim(c, nil)
	if !disk.IsFull(err) || c.Purpose == keyspace.FreeLater || l.Journal.Writable() != nil {
		return err
	}
	retry := func() { err = l.Journal.ClaimNow(c, nil) }
	if l.s.space.forSnapshots.spend(retry); !disk.IsFull(err) || l.DiskBytes() > 0 {
		return err
	}
	// The journal has yet to get its own reserve, so this one has taken all that was ever free.
	if l.s.space.forDeletes.spend(retry); disk.IsFull(err) {
		return fmt.Errorf("%w; the directory has never had room for its reserve, so free %d KiB of the disk once", err, l.s.space.forDeletes.target.Load()>>10)
	}
	return err
}

// Room checks that the disk can hold the bytes in a snapshot, and some of them in the journal until then.
func (l storeLog) Room(bytes int64) error {
	if err := l.s.writeError(); err != nil {
		return err
	}
	need, free := bytes+min(bytes, minLogBytes), l.s.freeSpace()+l.DiskBytes()-l.s.unsaved()
	if free < need {
		return errNoRoom(need, free)
	}
	return nil
}

func errNoRoom(need, free int64) error {
	return fmt.Errorf("%w: no space left on device: it needs %d bytes and finds %d", ErrUnwritable, need, max(free, 0))
}

// isShortage reports whether a claim failed for a reason that a snapshot may cure.
func isShortage(err error) bool {
	return errors.Is(err, errJournalLimit) || errors.Is(err, errJournalShare) || disk.IsFull(err)
}

// awaitRoom grants a claim as soon as the journal may grow, which is how writers are slowed.
// It refuses once a snapshot that began after the wait has made no room, or if none can.
func (s *Store) awaitRoom(c keyspace.Claim, giveUp func() error) error {
	s.roomLock <- struct{}{}
	defer func() {
		s.stalled.Store(false)
		<-s.roomLock
	}()
	first := s.past()
	for {
		past, permit, err := s.past(), s.permit, s.writeError()
		tried := past.lastBegun > first.begun
		if tried && past.err == nil {
			permit = s.permitOnDisk // the journal is as short as it gets
		}
		if err == nil {
			if err = s.journal.Claim(c, permit); err == nil || !isShortage(err) {
				return err
			}
		}
		room := s.freeSpace() + s.journal.DiskBytes()
		if past.running {
			room += s.snapshots.PeakBytes(0) - s.snapshots.Bytes()
		}
		switch {
		case giveUp() != nil:
			return giveUp()
		case tried || s.journal.Writable() != nil || s.imports.Load() > 0:
			return err
		case deletionsMakeRoom(past, s.stats()): // worth a snapshot, even on a full disk
		case s.space.full.Load() != nil || past.err != nil:
			return err
		case room < 2*c.Bytes:
			return errNoRoom(2*c.Bytes, room)
		}
		s.stalled.Store(true)
		_ = s.BackgroundSave() // or one is running already
		select {
		case <-time.After(stallPoll):
		case <-s.closing:
			return err
		}
	}
}
