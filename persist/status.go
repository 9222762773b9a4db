package persist

import "time"

// Status describes a [Store] at one moment.
type Status struct {
	Fsync      Fsync
	WriteError error // why changes that free nothing are refused; nil if they are not
	SaveError  error // why the last snapshot failed; nil if it did not

	Saving           bool
	LastSave         time.Time // of the last success, or of the start
	LastSaveDuration time.Duration

	Saves, SaveFailures uint64
	Syncs               uint64 // of the journal

	JournalBytes, SnapshotBytes int64  // on the disk
	UnsavedBytes                int64  // of records since the last snapshot
	WrittenBytes                uint64 // of records since the start
}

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
