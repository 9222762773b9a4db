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
)

// SnapshotDue reports whether a log has grown enough since the last snapshot to pay for the next.
// That keeps both the cost per change and the time of a restart in proportion to the filters.
func SnapshotDue(logBytes int64, stats keyspace.Stats) bool {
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
			if s.due() {
				_ = s.BackgroundSave() // or one is running already
			}
		}
	}
}

// cramped reports whether the journal will soon leave no room for the snapshot that replaces it.
func (s *Store) cramped() bool {
	return s.journal.DiskBytes() > disk.Available(s.options.fs, s.options.Dir)/4
}

func (s *Store) due() bool {
	past := s.past()
	rested := time.Since(past.ended) >= max(minRest, restFactor*past.took)
	if past.running || past.err != nil && !rested {
		return false
	}
	stats, unsaved := s.keyspace.Stats(), s.unsaved()
	if SnapshotDue(unsaved, stats) || unsaved >= minReclaimBytes && s.cramped() {
		return true
	}
	// Replacing the journal frees its space, and is the only cure for a failed sync.
	refusing := s.journal.Writable() != nil && (s.journal.DiskBytes() > 0 || unsaved > 0)
	freed := int64(stats.Freed - past.freed)
	return rested && (refusing || freed >= max(minReclaimBytes, stats.Memory/8))
}
