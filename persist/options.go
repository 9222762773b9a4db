// Package persist keeps a keyspace in a data directory, so that no
// acknowledged change is lost to a crash, a full disk or a damaged file.
//
//	FORMAT      the version of all that follows
//	LOCK        held by the one process that uses the directory
//	snapshot/   the keyspace at one point of its log, in Pebble
//	journal/    the changes since then
//	reserve-*   space that is kept for a full disk
//
// A single node uses a [Store], and a member of a group a [Member].
// docs/storage-format.md describes every file.
package persist

import (
	"cmp"
	"log/slog"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/bloomd-io/bloomd/internal/storage"
	"github.com/bloomd-io/bloomd/persist/internal/disk"
	"github.com/bloomd-io/bloomd/persist/internal/journal"
	"github.com/bloomd-io/bloomd/persist/internal/snapshot"
)

// Options say where data is kept and how safely.
type Options struct {
	Dir    string
	Fsync  Fsync
	Logger *slog.Logger // nil means [slog.Default]
	FS     vfs.FS       // nil means the operating system's

	segmentSize int64 // of the journal's first segment; 0 means the default
	tableSize   int64 // 0 means the default
	boundExtra  int64 // 0 means the default
}

func (o Options) withDefaults() Options {
	o.Logger, o.FS = cmp.Or(o.Logger, slog.Default()), cmp.Or(o.FS, disk.Private)
	o.segmentSize, o.boundExtra = cmp.Or(o.segmentSize, journal.DefaultSegmentSize), cmp.Or(o.boundExtra, boundExtra)
	return o
}

func (o Options) path(name string) string { return o.FS.PathJoin(o.Dir, name) }

func (o Options) journal() journal.Options {
	return journal.Options{FS: o.FS, Dir: o.path(journalDir), Logger: o.Logger, FirstSegmentSize: o.segmentSize}
}

func (o Options) snapshots() snapshot.Options {
	return snapshot.Options{FS: o.FS, Dir: o.path(snapshotDir), Logger: o.Logger, TableSize: o.tableSize}
}

// Fsync says how durable a change is when it is acknowledged.
type Fsync = storage.Fsync

// The modes.
const (
	Always   = storage.Always
	EverySec = storage.EverySec
)
