package persist

import (
	"time"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/persist/internal/disk"
)

const (
	scheduleInterval = 100 * time.Millisecond

	// A snapshot may have to write every filter. So the log first grows to
	// logFactor times their size, within these bounds, or to their size if that is more.
	logFactor   = 4
	minLogBytes = 32 << 20
	maxLogBytes = 256 << 20

	// Less space than this is not worth a snapshot.
	minReclaimBytes = 1 << 20

	// A snapshot that is not forced by the log's size rests this many times as long as the last one took.
	restFactor = 4
	minRest    = time.Second
	// After a snapshot failed on a full disk, the next waits this long unless there is more room.
	fullRest = time.Minute
)

// snapshotDue reports whether a log has grown enough since the last snapshot to pay for the next.
// That keeps both the cost per change and the time of a restart in proportion to the filters.
func snapshotDue(logBytes int64, stats keyspace.Stats) bool {
	return logBytes >= max(minLogBytes, min(logFactor*stats.Memory, maxLogBytes), stats.Memory)
}

func (s *Store) schedule() {
	ticker := time.NewTicker(scheduleInterval)
	defer ticker.Stop()
	for {
		select {
		case <-s.closing:
			return
		case <-ticker.C:
			stats := s.stats()
			if s.space.inUse.TryLock() {
				s.reviewSpace(s.past().err)
				s.space.inUse.Unlock()
			}
			if s.due(stats) {
				_ = s.BackgroundSave() // or one is running already
			}
		}
	}
}

// stats returns the keyspace's figures, and keeps its memory for those who cannot ask.
func (s *Store) stats() keyspace.Stats {
	stats := s.keyspace.Stats()
	s.space.memory.Store(stats.Memory)
	return stats
}

// journalCrowdsDisk reports whether the journal will soon leave no room for the snapshot that replaces it.
func (s *Store) journalCrowdsDisk() bool {
	return s.journal.DiskBytes() > s.available()/4
}

// deletionsMakeRoom reports whether so much was deleted since the last attempt that the next may make room on a full disk.
func deletionsMakeRoom(past history, stats keyspace.Stats) bool {
	return int64(stats.Freed-past.freedAtAttempt) > min(minReclaimBytes, stats.Memory/8)
}

func (s *Store) due(stats keyspace.Stats) bool {
	past := s.past()
	if past.running {
		return false
	}
	unsaved, full := s.unsaved(), s.space.full.Load() != nil
	if (full || disk.IsFull(past.err)) && deletionsMakeRoom(past, stats) {
		return true
	}
	rest := max(minRest, restFactor*past.took)
	if free := s.freeSpace(); disk.IsFull(past.err) && free <= past.freeSpace+blockBytes && free < stats.Memory && stats.Freed == past.freedAtAttempt {
		rest = max(rest, fullRest)
	}
	rested := time.Since(past.ended) >= rest
	if past.err != nil && !rested {
		return false
	}
	if snapshotDue(unsaved, stats) || unsaved >= minReclaimBytes && s.journalCrowdsDisk() {
		return true
	}
	// Replacing the journal frees its space, and is the only cure for a failed sync.
	refusing := s.journal.Writable() != nil || full && (unsaved > 0 || s.journal.DiskBytes() > s.options.segmentSize)
	freed := int64(stats.Freed - past.freed)
	return rested && (refusing || freed >= max(minReclaimBytes, stats.Memory/8))
}
