package persist

import "github.com/bloomd-io/bloomd/internal/storage"

// Status describes a [Store] at one moment.
type Status = storage.Status

// Status never waits for the disk.
func (s *Store) Status() Status {
	past := s.past()
	status := Status{
		WriteError:       s.writeError(),
		SaveError:        past.err,
		Saving:           past.running,
		LastSave:         past.lastSave,
		LastSaveDuration: past.took,
		Saves:            past.saves,
		SaveFailures:     past.failures,
		Syncs:            s.journal.Syncs(),
		JournalBytes:     s.journal.DiskBytes(),
		SnapshotBytes:    s.snapshots.Bytes(),
		UnsavedBytes:     s.unsaved(),
		WrittenBytes:     uint64(s.journal.Tail()) - s.opened,
	}
	if s.journal.Lazy() {
		status.Fsync = EverySec
	}
	return status
}
