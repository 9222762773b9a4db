package snapshot

import (
	"context"
	"errors"

	"github.com/cockroachdb/pebble/v2"

	"github.com/bloomd-io/bloomd/persist/internal/disk"
)

const (
	// Deleted chunks are purged once they are 1/garbageShare of the store.
	garbageShare = 8
	// Pebble never rewrites a table that no other overlaps: not the small ones of
	// new filters, nor one of which most was replaced. These bound what that may waste.
	replacedShare  = 3
	maxSmallTables = 256

	maxDeletionsTable = 4 * chunkKeySize * maxRangeDeletions
)

// Every key lies between these.
var beforeKeys, afterKeys = []byte{0}, []byte{0xff}

// Compact gives back the space of what was deleted or rewritten. A failure
// costs only that space, until the next call, so it is logged.
func (s *Store) Compact(ctx context.Context, shouldRest func() bool) {
	j := s.begin(ctx, disk.NewPacer(shouldRest))
	defer j.end()
	j.copied.Store(0)
	m := j.current.Load()
	garbage := min(int64(m.Garbage), m.bytes())
	deleted, replaced := garbage > m.bytes()/garbageShare, m.Replaced > m.bytes()/replacedShare
	fragmented := replaced || int64(len(m.Tables)) > maxSmallTables+2*m.bytes()/j.TableSize
	// A purge is one commit, so it needs room for a copy of all that stays. The garbage may be far less than its estimate.
	if roomy := j.room() >= m.bytes()-m.Replaced+j.TableSize; roomy && (fragmented || deleted) {
		j.report(j.purge(fragmented))
		// Pebble keeps for good a table of deletions that had nothing under it when it came.
		sizes := j.current.Load().Tables
		j.report(j.repack(deletions{}, func(f *tableFile) bool { return sizes[f.number] <= maxDeletionsTable }))
	} else if deleted || replaced || garbage+m.Replaced > disk.Available(j.FS, j.Dir) {
		j.report(j.repackGarbage())
	}
	j.compactLevels()
}

func (j job) report(err error) {
	if err != nil && !errors.Is(err, errUnchanged) && j.ctx.Err() == nil {
		j.Logger.Warn("the snapshot could not be compacted", "error", err.Error()) // without Pebble's stack trace
	}
}

// lacksRoomForCopy reports whether the store lacks the room for a second copy of itself.
func (j job) lacksRoomForCopy() bool { return j.room() < j.Bytes() }

// purge merges the upper levels into the lowest. If asked it first lays a table
// over all keys, so that the whole lowest level is rewritten.
func (j job) purge(everything bool) error {
	j.purging.Store(true)
	defer j.purging.Store(false)
	cover := staging{job: j, series: "cover"}
	defer cover.abandon()
	if everything {
		if err := errors.Join(cover.delete(beforeKeys), cover.delete(afterKeys), cover.finish()); err != nil {
			return err
		}
	}
	return j.change(j.pebbleOptions(), func(db *database, next *manifest) error {
		next.Garbage = 0
		if everything {
			if err := cover.ingest(db); err != nil {
				return err
			}
		}
		return db.Compact(db.ctx, beforeKeys, afterKeys, false)
	})
}

// compactLevels runs the compactions that Pebble asks for, and commits after every few.
func (j job) compactLevels() {
	for {
		m := j.current.Load()
		limit := 4 + len(m.Tables)/16
		if j.lacksRoomForCopy() {
			limit = 1
		}
		scheduler := &stepScheduler{done: make(chan struct{}, 1)}
		options := j.pebbleOptions()
		options.DisableAutomaticCompactions, options.Experimental.CompactionScheduler = false, scheduler
		// Pebble minds how many tables lie in level 0, not their size, and each may be a copy of the whole store.
		if m.Level0 > min(j.TableSize, m.bytes())/4 {
			options.L0CompactionThreshold = 1
		}
		err := j.change(options, func(db *database, _ *manifest) error {
			steps := 0
			for steps < limit && db.ctx.Err() == nil && scheduler.step() {
				steps++
			}
			if steps == 0 {
				return errUnchanged
			}
			return nil
		})
		if err != nil {
			j.report(err)
			return
		}
	}
}

// A stepScheduler lets Pebble compact only when asked, one compaction
// at a time, so that its owner knows when to commit and when all is done.
type stepScheduler struct {
	db   pebble.DBForCompaction
	done chan struct{}
}

// step runs the next compaction, and reports false if there is none.
func (s *stepScheduler) step() bool {
	if !s.db.Schedule(s) {
		return false
	}
	<-s.done
	return true
}

func (s *stepScheduler) Register(_ int, db pebble.DBForCompaction)       { s.db = db }
func (s *stepScheduler) Done()                                           { s.done <- struct{}{} }
func (*stepScheduler) TrySchedule() (bool, pebble.CompactionGrantHandle) { return false, nil }
func (*stepScheduler) Unregister()                                       {}
func (*stepScheduler) UpdateGetAllowedWithoutPermission()                {}
func (*stepScheduler) Started()                                          {}
func (*stepScheduler) MeasureCPU(pebble.CompactionGoroutineKind)         {}
func (*stepScheduler) CumulativeStats(pebble.CompactionGrantHandleStats) {}
