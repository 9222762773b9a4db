package persist

import (
	"errors"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/persist/internal/journal"
)

// Each conversion takes effect in one step, when the snapshot gets its new label.

// IsDirectory reports whether a folder is a data directory.
func IsDirectory(dir string) bool {
	options := Options{Dir: dir}.withDefaults()
	_, err := options.FS.Stat(options.path(formatFile))
	return err == nil
}

// ConvertToMember turns a single node's directory into a member's whose snapshot holds all of its data.
func ConvertToMember(options Options, meta []byte) error {
	ks := keyspace.New(keyspace.Options{Stored: true})
	ks.Follow(true) // nothing expires, so nothing changes after the snapshot
	defer ks.Reset()
	s, err := Open(options, ks)
	if err != nil {
		return err
	}
	s.stopScheduling()
	s.source = frozenSource{s, meta}
	return errors.Join(s.saveAndCompact(), s.release())
}

// ConvertToSingle makes the directory a single node's that holds what the keyspace does. It takes the place of Start.
func (m *Member) ConvertToSingle() error {
	m.source = frozenSource{m.Store, nil}
	return m.Save()
}

// A frozenSource is that of a snapshot that needs no record of the journal, since nothing changes.
type frozenSource struct {
	s    *Store
	meta []byte
}

func (f frozenSource) Cut() (Cut, error) {
	return journalCut{f.s.keyspace.Snapshot(), uint64(f.s.journal.Tail()), f.meta}, nil
}

// AddJournal gives a member's directory of format 1 a journal. Given the snapshot's
// metadata, fill adds the records and returns the metadata that goes with them.
func AddJournal(options Options, fill func(meta []byte, add func(record []byte) error) ([]byte, error)) error {
	options = options.withDefaults()
	lock, snapshots, err := openSnapshots(options)
	if err != nil {
		return err
	}
	defer lock.Close()
	if snapshots.Label().Journal != nil {
		return nil
	}
	// One may be left from an attempt that was interrupted, or from a single node.
	if err := options.FS.RemoveAll(options.path(journalDir)); err != nil {
		return err
	}
	start, err := journal.Create(options.FS, options.path(journalDir))
	if err != nil {
		return err
	}
	j, err := journal.Open(options.journal(), start, nil)
	if err != nil {
		return err
	}
	meta, err := fill(snapshots.Label().Meta, func(record []byte) error {
		if j.Append(record); j.Backlog() < 1<<20 {
			return nil
		}
		return j.Sync()
	})
	if err = errors.Join(err, j.Close()); err == nil {
		// Until here the release that wrote the directory can still open it.
		err = takeOver(options, snapshots)
	}
	if err != nil {
		return errors.Join(err, options.FS.RemoveAll(options.path(journalDir)))
	}
	return snapshots.Relabel(label(start, meta))
}
