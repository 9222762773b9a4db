// Package raftlog stores a node's Raft log and its votes in two bbolt files,
// with a checksum on every value, and checks both files at the start.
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
	"hash/fnv"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/bbolt"
)

const (
	logFile   = "log.db"
	stateFile = "state.db"
)

// Each file has this one bucket at its top.
var root = []byte("raft")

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
	logDB, err := open(filepath.Join(dir, logFile), func(db *bbolt.DB) error { return (&Log{db: db}).check() })
	if err != nil {
		return nil, nil, err
	}
	stateDB, err := open(filepath.Join(dir, stateFile), func(db *bbolt.DB) error { return (&State{db}).check() })
	if err != nil {
		return nil, nil, errors.Join(err, logDB.Close())
	}
	return &Log{db: logDB, path: logDB.Path()}, &State{stateDB}, nil
}

// create makes both files appear in one step, so that a missing one is always damage.
func create(dir string) error {
	draft := dir + ".tmp"
	if err := errors.Join(os.RemoveAll(draft), os.Mkdir(draft, 0o700)); err != nil {
		return err
	}
	for _, name := range []string{logFile, stateFile} {
		db, err := openForWriting(filepath.Join(draft, name))
		if err != nil {
			return err
		}
		err = db.Update(func(tx *bbolt.Tx) error {
			_, err := tx.CreateBucket(root)
			return err
		})
		if err == nil && name == stateFile {
			err = (&State{db}).initialize()
		}
		if err = errors.Join(err, db.Close()); err != nil {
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

// open reads a file without trusting it: bbolt panics or faults on a damaged page.
func open(path string, check func(*bbolt.DB) error) (db *bbolt.DB, err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			db, err = nil, &DamageError{path, errPage}
		}
	}()
	if err := inspect(path, check); err != nil {
		return nil, &DamageError{path, err}
	}
	if db, err = openForWriting(path); err != nil {
		return nil, fmt.Errorf("opening %s: %w", path, err)
	}
	return db, nil
}

func openForWriting(path string) (*bbolt.DB, error) {
	// A stored list of free pages would be written again with every entry.
	return bbolt.Open(path, 0o600, &bbolt.Options{Timeout: time.Second, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType})
}

// inspect comes first, since opening for writing walks the pages in a goroutine whose faults cannot be caught.
func inspect(path string, check func(*bbolt.DB) error) error {
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: time.Second, ReadOnly: true})
	if err != nil {
		return err
	}
	defer db.Close()
	if err := checkHeads(path, db.Info().PageSize); err != nil {
		return err
	}
	return check(db)
}

// checkHeads checks the two pages that name the last two transactions. bbolt takes a damaged
// one for an unfinished write and silently goes back by a transaction, which may be a vote.
// What matters in them lies within a sector, so no crash can tear it.
func checkHeads(path string, pageSize int) error {
	const pageHeader, fields = 16, 56 // an FNV-1a sum of the fields follows them
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	for page := range 2 {
		head, sum := make([]byte, fields+8), fnv.New64a()
		if _, err := file.ReadAt(head, int64(page*pageSize+pageHeader)); err != nil {
			return err
		}
		if sum.Write(head[:fields]); sum.Sum64() != binary.NativeEndian.Uint64(head[fields:]) {
			return errPage
		}
	}
	return nil
}

var (
	castagnoli  = crc32.MakeTable(crc32.Castagnoli)
	errChecksum = errors.New("wrong checksum")
	errPage     = errors.New("a page is damaged")
)

const sumSize = 4

// seal appends to a value the CRC-32C of its key and itself.
func seal(key, value []byte) []byte {
	return binary.LittleEndian.AppendUint32(value, crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, value))
}

// unseal returns a copy of a value, since bbolt's own lasts only for the transaction.
func unseal(key, sealed []byte) ([]byte, error) {
	if len(sealed) < sumSize {
		return nil, errChecksum
	}
	value := append(make([]byte, 0, len(sealed)), sealed[:len(sealed)-sumSize]...)
	if !bytes.Equal(seal(key, value)[len(value):], sealed[len(value):]) {
		return nil, errChecksum
	}
	return value, nil
}
