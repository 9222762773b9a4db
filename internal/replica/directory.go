package replica

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/hashicorp/raft"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/replica/raftlog"
	"github.com/bloomd-io/bloomd/persist"
)

// raftDir is the group's part of a data directory.
const raftDir = "raft"

// A directory is a node's open files.
type directory struct {
	store *persist.Snapshots
	log   *raftlog.Log
	state *raftlog.State
}

func openDirectory(store *persist.Snapshots, dir string) (d directory, err error) {
	d.store = store
	stored, err := parseLabel(store.Meta())
	if err != nil {
		return d, errors.Join(err, store.Close())
	}
	path := filepath.Join(dir, raftDir)
	if _, err := os.Stat(path); stored.Index != 0 && errors.Is(err, fs.ErrNotExist) {
		store.Close()
		return d, &raftlog.DamageError{Path: path, Cause: errors.New("it is missing")}
	}
	if d.log, d.state, err = raftlog.Open(path); err != nil {
		return d, errors.Join(err, store.Close())
	}
	if err := d.align(stored, path); err != nil {
		return d, errors.Join(err, d.close())
	}
	return d, nil
}

// align checks that the log goes on from the snapshot, and finishes what a crash interrupted.
func (d directory) align(stored label, path string) error {
	first, firstErr := d.log.FirstIndex()
	last, lastErr := d.log.LastIndex()
	_, group, err := d.state.Identity()
	if err = errors.Join(err, firstErr, lastErr); err != nil {
		return err
	}
	switch {
	case first > stored.Index+1:
		return &raftlog.DamageError{Path: path, Cause: fmt.Errorf("its log begins at %d, and the snapshot ends at %d", first, stored.Index)}
	case group != "" && stored.Group != "" && group != stored.Group:
		return &raftlog.DamageError{Path: path, Cause: errors.New("the snapshot is of another group")}
	case group == "" && stored.Group != "": // the founder stopped between its two writes
		return d.state.SetGroup(stored.Group)
	}
	if last == 0 || first > stored.Index {
		return nil
	}
	var overlap raft.Log
	if last < stored.Index || d.log.GetLog(stored.Index, &overlap) == nil && overlap.Term != stored.Term {
		return d.log.DeleteRange(first, last) // a leader's snapshot has replaced this history
	}
	return nil
}

func (d directory) close() error { return errors.Join(d.log.Close(), d.state.Close(), d.store.Close()) }

// Detach turns the directory of a stopped member into a single node's, with all
// that its log holds. It is the way out when a majority is lost for good.
func Detach(dir string, logger *slog.Logger) error {
	if _, err := os.Stat(filepath.Join(dir, raftDir)); err != nil {
		return fmt.Errorf("%s is not the directory of a member of a group: %w", dir, err)
	}
	options := persist.Options{Dir: dir, Logger: logger}
	store, err := persist.OpenSnapshots(options)
	if errors.Is(err, persist.ErrSingleNode) { // an earlier attempt got as far as that
		return os.RemoveAll(filepath.Join(dir, raftDir))
	}
	if err != nil {
		return err
	}
	d, err := openDirectory(store, dir)
	if err != nil {
		return err
	}
	if err := errors.Join(d.fold(), d.close()); err != nil {
		return err
	}
	if err := persist.ConvertToSingle(options); err != nil {
		return err
	}
	return os.RemoveAll(filepath.Join(dir, raftDir))
}

// fold moves the whole log into the snapshot. Its last entries may have been acknowledged, whatever this node knew.
func (d directory) fold() error {
	keys := keyspace.New(keyspace.Options{Stored: true, LogDefaults: true})
	m := newMachine(keys, d.log, &snapshots{store: d.store}, nil)
	defer keys.Reset()
	defer keys.Close()
	last, err := d.log.LastIndex()
	if err != nil {
		return err
	}
	if err := m.reload(last); err != nil {
		return err
	}
	folded, err := m.snapshots.label()
	if err != nil || last <= folded.Index {
		return err
	}
	var newest raft.Log
	if err := d.log.GetLog(last, &newest); err != nil {
		return err
	}
	folded.Index, folded.Term = last, newest.Term
	return m.save(context.Background(), folded, 0)
}
