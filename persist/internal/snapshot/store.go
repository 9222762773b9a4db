// Package snapshot keeps a keyspace's last snapshot in a Pebble database.
//
//	key                              value
//	'b' id layer index               a chunk of a bitmap; one that is absent is zeros
//	'f' id                           a filter's description
//
// The numbers are 8 bytes each, big-endian.
//
// Bitmaps do not compress and are rewritten whole under steady adds, so they
// bypass Pebble's log and memtable: a snapshot is written as tables, once, and ingested.
//
// Pebble ends the process when it cannot write its manifest, and takes a
// damaged manifest for an older one. So only its tables are on the disk, where
// an error fails the operation and no more. Pebble is opened for each change,
// with its other files in memory. The change is then committed by writing those
// files into one checksummed MANIFEST, atomically, and only after that are old
// tables removed.
package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/persist/internal/disk"
)

const (
	defaultTableSize = 8 << 20
	// A table is the unit in which space comes back, so a small disk has room for this many.
	minTablesPerDisk = 32
)

// Options say where a store is.
type Options struct {
	FS     vfs.FS
	Dir    string
	Logger *slog.Logger
	// TableSize is a multiple of [keyspace.ChunkSize]. Zero means 8 MiB, or less on a small disk.
	TableSize int64
	// Allowance, unless nil, returns how many bytes the store should take at most, its work in progress included.
	Allowance func() int64
}

// A Store holds one snapshot. It is safe for concurrent use.
type Store struct {
	Options
	current atomic.Pointer[manifest]

	manifestBytes atomic.Int64
	copied        atomic.Int64 // of chunks, since the last Save began; Compact resets it
	purging       atomic.Bool

	mu        sync.Mutex  // held throughout each load and change
	orphans   []span      // chunks of no known layer, to be dropped before anything is added; guarded by mu
	uncertain []*manifest // their commit failed, yet a crash may bring them back; guarded by mu

	pinMu  sync.Mutex
	pinned map[*manifest]int // being exported; guarded by pinMu
}

// Create makes a store that holds no snapshot yet.
func Create(options Options, label Label) error {
	if err := options.FS.MkdirAll(options.Dir, 0o700); err != nil {
		return err
	}
	return (&Store{Options: options}).writeManifest(&manifest{Label: label, Generation: 1})
}

// Open checks that a store's files are all there. It needs no free space.
func Open(options Options) (*Store, error) {
	chunks := max(disk.Total(options.FS, options.Dir)/minTablesPerDisk/keyspace.ChunkSize, 2)
	options.TableSize = cmp.Or(options.TableSize, min(chunks*keyspace.ChunkSize, defaultTableSize))
	s := &Store{Options: options, pinned: map[*manifest]int{}}
	if _, err := disk.RestoreNames(s.FS, s.Dir, func(name string) bool { return name == manifestFile }); err != nil {
		return nil, s.unreadable(manifestFile, err)
	}
	data, err := disk.Read(s.FS, s.path(manifestFile))
	if err != nil {
		return nil, s.unreadable(manifestFile, err)
	}
	m, err := decodeManifest(data)
	if err != nil {
		return nil, &disk.DamageError{Path: s.path(manifestFile), Cause: err}
	}
	for number, size := range m.Tables {
		info, err := s.FS.Stat(s.path(m.tableName(number)))
		if err != nil {
			return nil, s.unreadable(m.tableName(number), err)
		}
		if info.Size() != size {
			cause := fmt.Errorf("it has %d bytes, not %d", info.Size(), size)
			return nil, &disk.DamageError{Path: s.path(m.tableName(number)), Cause: cause}
		}
	}
	s.current.Store(m)
	s.manifestBytes.Store(int64(len(data)))
	return s, nil
}

// Confirm makes durable the snapshot that Open found, whose commit may have been
// interrupted or have failed. Nothing that an earlier snapshot needs may be removed before.
func (s *Store) Confirm() error {
	if err := disk.RedoName(s.FS, s.path(manifestFile)); err != nil {
		return fmt.Errorf("opening the snapshot: %w", err)
	}
	return nil
}

func (s *Store) path(name string) string { return s.FS.PathJoin(s.Dir, name) }

func (s *Store) unreadable(name string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return &disk.DamageError{Path: s.path(name), Cause: disk.ErrMissing}
	}
	return fmt.Errorf("opening the snapshot: %w", err)
}

// Label returns the label of the last snapshot.
func (s *Store) Label() Label { return s.current.Load().Label }

// Bytes returns the size of the snapshot's tables.
func (s *Store) Bytes() int64 { return s.current.Load().bytes() }

// ManifestBytes returns the size of the file that every change writes anew.
func (s *Store) ManifestBytes() int64 { return s.manifestBytes.Load() }

// Copied returns how many bytes of bitmap the Save under way has written.
func (s *Store) Copied() int64 { return s.copied.Load() }

// PeakBytes returns the space that the store may take in the course of its work, for filters of so many bytes.
func (s *Store) PeakBytes(filters int64) int64 {
	stored := max(s.Bytes(), filters)
	if s.purging.Load() {
		return s.Bytes() + filters
	}
	return stored + stored/8 + (minBatchTables+4)*s.TableSize
}

// room returns how many more bytes the store may take.
func (s *Store) room() int64 {
	if s.Allowance == nil {
		return disk.Available(s.FS, s.Dir)
	}
	return min(disk.Available(s.FS, s.Dir), s.Allowance()-s.Bytes())
}

// Relabel gives the snapshot another label.
func (s *Store) Relabel(label Label) error {
	j := s.begin(context.Background(), nil)
	defer j.end()
	next := *s.current.Load()
	next.Label = label
	return j.commit(&next)
}

// Tidy waits for a change that is under way, and removes the files that are no longer needed.
func (s *Store) Tidy() { s.begin(context.Background(), nil).end() }

func (s *Store) writeManifest(m *manifest) error {
	data, err := m.encode()
	if err != nil {
		return err
	}
	s.manifestBytes.Store(int64(len(data)))
	return disk.Replace(s.FS, s.path(manifestFile), disk.Bytes(data))
}

func (j job) commit(next *manifest) error {
	if err := disk.Sync(j.FS, j.Dir); err != nil { // the names of its tables
		return err
	}
	if err := j.writeManifest(next); err != nil {
		if errors.Is(err, disk.ErrUncertain) {
			j.uncertain = append(j.uncertain, next)
		}
		return err
	}
	j.current.Store(next)
	j.uncertain = nil
	j.sweep(tableSuffix)
	return nil
}

// needed returns the names of the tables that must stay.
func (s *Store) needed() map[string]bool {
	s.pinMu.Lock()
	defer s.pinMu.Unlock()
	manifests := append([]*manifest{s.current.Load()}, s.uncertain...)
	for m := range s.pinned {
		manifests = append(manifests, m)
	}
	names := map[string]bool{}
	for _, m := range manifests {
		for number := range m.Tables {
			names[m.tableName(number)] = true
		}
	}
	return names
}

// sweep removes the files with a suffix that are not needed.
func (j job) sweep(suffix string) {
	names, err := j.FS.List(j.Dir)
	needed := j.needed()
	for _, name := range names {
		if strings.HasSuffix(name, suffix) && !needed[name] {
			err = errors.Join(err, j.pacer.Remove(j.FS, j.path(name)))
		}
	}
	if err != nil {
		j.Logger.Warn("old snapshot files stay for now", "error", err)
	}
}

// tidy removes what an operation has left, whether it failed or not.
func (j job) tidy() {
	j.sweep(tableSuffix)
	j.sweep(disk.TemporarySuffix)
}
