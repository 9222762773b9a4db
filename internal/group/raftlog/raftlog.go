// Package raftlog stores a node's Raft log and votes in two bbolt files, and
// adds what raft-boltdb lacks: checksums, and a check of both files at the start.
//
// bbolt is transactional, so a write that meets a full disk fails whole and can
// be tried again. The votes have a file of their own because that one never
// grows: a node with a full disk still takes part in elections.
package raftlog

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"github.com/bloomd-io/bloomd/internal/wire"
)

const (
	logFile   = "log.db"
	stateFile = "state.db"
)

// A DamageError says that a node's files cannot give back what was stored in them.
type DamageError struct {
	Path  string
	Cause error
}

func (e *DamageError) Error() string {
	return fmt.Sprintf("cannot use %s: %v; going on without it could lose acknowledged adds: "+
		"move this node's data directory aside and start it again, and it fetches everything from the group", e.Path, e.Cause)
}

func (e *DamageError) Unwrap() error { return e.Cause }

// Open opens the files in dir, or creates them if there are none.
func Open(dir string) (*Log, *State, error) {
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		if err := create(dir); err != nil {
			return nil, nil, fmt.Errorf("creating %s: %w", dir, err)
		}
	}
	logStore, err := open(filepath.Join(dir, logFile), func(store *raftboltdb.BoltStore) error { return (&Log{store: store}).check() })
	if err != nil {
		return nil, nil, err
	}
	stateStore, err := open(filepath.Join(dir, stateFile), func(store *raftboltdb.BoltStore) error { return (&State{store}).check() })
	if err != nil {
		return nil, nil, errors.Join(err, logStore.Close())
	}
	return &Log{store: logStore, path: filepath.Join(dir, logFile)}, &State{stateStore}, nil
}

// create makes both files appear in one step, so that a missing one is always damage.
func create(dir string) error {
	draft := dir + ".tmp"
	if err := errors.Join(os.RemoveAll(draft), os.Mkdir(draft, 0o700)); err != nil {
		return err
	}
	for _, name := range []string{logFile, stateFile} {
		store, err := raftboltdb.NewBoltStore(filepath.Join(draft, name))
		if err != nil {
			return err
		}
		if name == stateFile {
			err = (&State{store}).initialize()
		}
		if err = errors.Join(err, store.Close()); err != nil {
			return err
		}
	}
	if err := syncDir(draft); err != nil {
		return err
	}
	if err := os.Rename(draft, dir); err != nil {
		return err
	}
	return syncDir(filepath.Dir(dir))
}

func syncDir(path string) error {
	dir, err := vfs.Default.OpenDir(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func open(path string, check func(*raftboltdb.BoltStore) error) (*raftboltdb.BoltStore, error) {
	if err := inspect(path, check); err != nil {
		return nil, &DamageError{path, err}
	}
	// A stored list of free pages would be written again with every entry.
	options := bbolt.Options{Timeout: time.Second, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType}
	store, err := raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: &options, MsgpackUseNewTimeFormat: true})
	if err != nil {
		return nil, fmt.Errorf("opening %s: %w", path, err)
	}
	return store, nil
}

// inspect reads a file without trusting it: bbolt panics or faults on a damaged page.
func inspect(path string, check func(*raftboltdb.BoltStore) error) (err error) {
	store, err := raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: &bbolt.Options{Timeout: time.Second, ReadOnly: true}})
	if err != nil {
		return err
	}
	defer store.Close()
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = errors.New("a page is damaged")
		}
	}()
	return check(store)
}

var (
	castagnoli  = crc32.MakeTable(crc32.Castagnoli)
	errChecksum = errors.New("wrong checksum")
)

func checksum(head, body []byte) []byte {
	return binary.LittleEndian.AppendUint32(nil, crc32.Update(crc32.Checksum(head, castagnoli), castagnoli, body))
}

// Log is a [raft.LogStore] that keeps each entry's checksum in its Extensions.
type Log struct {
	store          *raftboltdb.BoltStore
	path           string
	written, syncs atomic.Uint64
}

// Usage returns the size of the file, and the bytes of entries and the transactions written since it was opened.
func (l *Log) Usage() (size int64, written, syncs uint64) {
	if info, err := os.Stat(l.path); err == nil {
		size = info.Size()
	}
	return size, l.written.Load(), l.syncs.Load()
}

func entrySum(index uint64, entry *raft.Log) []byte {
	return checksum(wire.AppendUints(nil, index, entry.Index, entry.Term, uint64(entry.Type)), entry.Data)
}

// FirstIndex returns the index of the oldest entry, or 0.
func (l *Log) FirstIndex() (uint64, error) { return l.store.FirstIndex() }

// LastIndex returns the index of the newest entry, or 0.
func (l *Log) LastIndex() (uint64, error) { return l.store.LastIndex() }

// GetLog reads and checks an entry.
func (l *Log) GetLog(index uint64, entry *raft.Log) error {
	if err := l.store.GetLog(index, entry); err != nil {
		return err
	}
	if !bytes.Equal(entry.Extensions, entrySum(index, entry)) {
		return errChecksum
	}
	entry.Extensions = nil
	return nil
}

// StoreLog makes an entry durable.
func (l *Log) StoreLog(entry *raft.Log) error { return l.StoreLogs([]*raft.Log{entry}) }

// StoreLogs makes all of the entries durable, or none.
func (l *Log) StoreLogs(entries []*raft.Log) error {
	summed := make([]*raft.Log, len(entries))
	for i, entry := range entries {
		summed[i] = new(*entry)
		summed[i].Extensions = entrySum(entry.Index, entry)
		l.written.Add(uint64(len(entry.Data)))
	}
	l.syncs.Add(1)
	return l.store.StoreLogs(summed)
}

// DeleteRange removes the entries from first to last, both included.
func (l *Log) DeleteRange(first, last uint64) error { return l.store.DeleteRange(first, last) }

// IsMonotonic makes Raft empty the log when it installs a snapshot, and so leave no gap.
func (l *Log) IsMonotonic() bool { return true }

// Close closes the file.
func (l *Log) Close() error { return l.store.Close() }

func (l *Log) check() error {
	first, firstErr := l.FirstIndex()
	last, lastErr := l.LastIndex()
	if err := errors.Join(firstErr, lastErr); err != nil || first == 0 && last == 0 {
		return err
	}
	if first == 0 || first > last {
		return errors.New("its entries are out of order")
	}
	for index := first; index <= last; index++ {
		if err := l.GetLog(index, new(raft.Log)); err != nil {
			return fmt.Errorf("entry %d: %w", index, err)
		}
	}
	return nil
}
