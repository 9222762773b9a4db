package persist

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// importPatience is how long a Save waits for an import. That may last long, or for good on a full disk, and a shutdown waits for the Save.
const importPatience = 2 * time.Second

// history is the outcome of a store's snapshots so far.
type history struct {
	running         bool
	saves, failures uint64
	err             error // of the last attempt
	ended           time.Time
	took            time.Duration
	lastSave        time.Time
	freed           uint64 // the keyspace's Freed at the last success
	freedAtAttempt  uint64 // and at the last attempt
	freeSpace       int64  // after the last attempt

	begun     uint64 // attempts so far
	lastBegun uint64 // the number of the last one that has ended
}

// Save writes a snapshot of all changes so far, after any that is under way. Other work goes on meanwhile.
// It fails rather than wait long for [Member.Import].
func (s *Store) Save() error {
	s.awaited.Add(1)
	defer s.awaited.Add(-1)
	if err := s.awaitSaveLock(); err != nil {
		return err
	}
	defer func() { <-s.saveLock }()
	return s.saveAndCompact()
}

func (s *Store) awaitSaveLock() error {
	for {
		select {
		case s.saveLock <- struct{}{}:
			return nil
		case <-s.closing:
			return errClosed
		case <-time.After(importPatience):
			if s.imports.Load() > 0 {
				return errImporting
			}
		}
	}
}

// BackgroundSave starts a snapshot. [Store.Status] tells how it ends.
func (s *Store) BackgroundSave() error {
	select {
	case s.saveLock <- struct{}{}:
	default:
		return ErrSaveInProgress
	}
	s.updateHistory(func(h *history) { h.running = true })
	go func() {
		_ = s.saveAndCompact() // logged, and kept for Status
		<-s.saveLock
	}()
	return nil
}

func (s *Store) updateHistory(change func(*history)) history {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.history)
	return s.history
}

// past returns a copy of the history.
func (s *Store) past() history { return s.updateHistory(func(*history) {}) }

// saveAndCompact needs saveLock.
func (s *Store) saveAndCompact() error {
	s.space.inUse.Lock()
	defer s.space.inUse.Unlock()
	before := s.updateHistory(func(h *history) { h.running, h.begun = true, h.begun+1 })
	began, freed, failing := time.Now(), s.stats().Freed, before.err != nil
	ctx, stop := context.WithCancel(s.saving)
	defer stop()
	s.stopSave.Store(&stop)
	s.makeRoom(ctx, freed > before.freed)
	shouldRest := s.restCondition()
	err := s.save(ctx, shouldRest)
	s.snapshots.Compact(s.compacting, shouldRest) // after a failure too, since it may make the room that was lacking
	if err == nil {
		s.options.Logger.Debug("snapshot written", "took", time.Since(began).Round(time.Millisecond))
	} else if !failing && ctx.Err() == nil && !errors.Is(err, ErrNoCut) {
		s.options.Logger.Error("the snapshot failed; the journal keeps every acknowledged change", "error", err)
	}
	s.reviewSpace(err)
	freeSpace := s.freeSpace()
	s.updateHistory(func(h *history) {
		h.running, h.err, h.ended, h.took = false, err, time.Now(), time.Since(began)
		h.freedAtAttempt, h.freeSpace, h.lastBegun = freed, freeSpace, h.begun
		if err != nil {
			h.failures++
			return
		}
		h.saves++
		h.lastSave, h.freed = h.ended, freed
	})
	return err
}

// restCondition returns when a snapshot that begins now should rest: while clients are
// active, nobody waits for it, and the journal neither grows much nor is short of room.
func (s *Store) restCondition() func() bool {
	limit := s.journal.Tail() + minLogBytes/4
	roomy := !s.journalCrowdsDisk()
	return func() bool {
		return s.keyspace.TakeActivity() && roomy && s.awaited.Load() == 0 && s.journal.Tail() < limit && !s.stalled.Load() && s.writeError() == nil
	}
}

func (s *Store) save(ctx context.Context, shouldRest func() bool) error {
	cut, err := s.source.Cut()
	if err != nil {
		return err
	}
	log := &cutLog{ctx: ctx, journal: s.journal, cut: cut}
	if err := s.snapshots.Save(ctx, cut.Snapshot(), log, shouldRest); err != nil {
		return fmt.Errorf("writing a snapshot: %w", err)
	}
	if position := cut.Stored(s.retainableJournal()); position < log.start.Position {
		log.start = s.journal.StartAt(position)
	}
	s.journal.Release(log.start)
	return nil
}

// retainableJournal returns how much of the journal may stay although a snapshot has replaced it.
func (s *Store) retainableJournal() uint64 {
	if s.stalled.Load() || s.writeError() != nil {
		return 0
	}
	return uint64(max(min(s.journalLimit()-s.unsaved(), s.freeSpace()/2)/2, 0))
}

// preemptSave ends any snapshot under way and takes saveLock. It reports false if the store is closed first.
func (s *Store) preemptSave() bool {
	for {
		if stop := s.stopSave.Load(); stop != nil {
			(*stop)()
		}
		select {
		case s.saveLock <- struct{}{}:
			return true
		case <-s.closing:
			return false
		case <-time.After(stallPoll):
		}
	}
}
