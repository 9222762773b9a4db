package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"

	"github.com/bloomd-io/bloomd/persist/internal/disk"
)

const (
	// The first format in which a checksum covers every byte of a table. It is part of the directory's format.
	pebbleFormat = pebble.FormatTableFormatV6

	blockSize = 32 << 10
)

// A database is Pebble, opened for one change or one reading.
type database struct {
	*pebble.DB
	fs *pebbleFS

	// The context ends with the job, or with the first error that Pebble reports
	// by an event. Pebble would retry the work that failed for ever.
	ctx  context.Context
	fail context.CancelCauseFunc
}

func (s *Store) pebbleOptions() *pebble.Options {
	options := &pebble.Options{
		FormatMajorVersion:          pebbleFormat,
		CacheSize:                   1 << 20, // nothing is read twice
		MaxOpenFiles:                128,
		DisableWAL:                  true,
		DisableTableStats:           true,
		DisableAutomaticCompactions: true,
		LBaseMaxBytes:               s.TableSize / 4, // what the upper levels hold is mostly a second copy
		L0CompactionThreshold:       8,
		L0StopWritesThreshold:       1 << 20,
	}
	for level := range options.Levels {
		options.Levels[level].BlockSize = blockSize
		options.Levels[level].Compression = func() *sstable.CompressionProfile { return sstable.NoCompression }
		options.TargetFileSizes[level] = s.TableSize
	}
	return options
}

func (j job) open(m *manifest, options *pebble.Options) (*database, error) {
	fs, err := newPebbleFS(j, m)
	if err != nil {
		return nil, err
	}
	db := &database{fs: fs}
	db.ctx, db.fail = context.WithCancelCause(j.ctx)
	options.FS, options.Logger = fs, pebbleLogger{j.Logger}
	options.EventListener = &pebble.EventListener{
		BackgroundError: db.fail,
		// The default ends the process.
		DataCorruption: func(info pebble.DataCorruptionInfo) {
			path, _ := fs.locate(info.Path)
			db.fail(&disk.DamageError{Path: path, Cause: errors.New("a checksum does not match")})
		},
	}
	if db.DB, err = pebble.Open(pebbleDir, options); err != nil {
		db.fail(err)
	}
	return db, err
}

// close ends a use of the database that had the result err. It prefers what an
// event said, which names the file, to the error of a call.
func (db *database) close(err error) error {
	defer db.fail(nil)
	closeErr := db.Close()
	return cmp.Or(context.Cause(db.ctx), err, closeErr)
}

// errUnchanged ends a change without a commit.
var errUnchanged = errors.New("nothing to change")

// change lets edit work on the database and on a copy of the manifest, and commits both or neither.
func (j job) change(options *pebble.Options, edit func(*database, *manifest) error) error {
	next := *j.current.Load()
	db, err := j.open(&next, options)
	if err != nil {
		return err
	}
	if err = edit(db, &next); err == nil {
		err = db.listTables(&next)
	}
	if err := db.close(err); err != nil {
		return err
	}
	if next.Pebble, err = db.fs.memoryFiles(); err != nil {
		return err
	}
	return j.commit(&next)
}

// replace ingests a table in the place of a span, whose old tables go without a compaction.
func (db *database) replace(chunks span, table string) error {
	_, err := db.IngestAndExcise(db.ctx, []string{table}, nil, nil, pebble.KeyRange{Start: chunks.start.key(), End: chunks.end.key()})
	return err
}

// listTables notes the files in use in a manifest.
func (db *database) listTables(m *manifest) error {
	levels, err := db.SSTables()
	if err != nil {
		return err
	}
	m.Tables = map[uint64]int64{}
	var used int64
	for _, table := range slices.Concat(levels...) {
		size := int64(table.Size)
		used += size
		if table.Virtual { // a part of its file
			info, err := db.fs.Stat(table.BackingSSTNum.String() + tableSuffix)
			if err != nil {
				return err
			}
			size = info.Size()
		}
		m.Tables[uint64(table.BackingSSTNum)] = size
	}
	m.Replaced, m.Level0 = max(0, m.bytes()-used), 0
	for _, table := range levels[0] {
		m.Level0 += int64(table.Size)
	}
	return nil
}

type pebbleLogger struct{ logger *slog.Logger }

func (pebbleLogger) Infof(string, ...any) {}

// Errors that matter also fail the operation, and are reported with it.
func (l pebbleLogger) Errorf(format string, args ...any) {
	l.logger.Debug("pebble", "error", fmt.Sprintf(format, args...))
}

// No error of the disk leads here, only a broken invariant of Pebble's.
func (pebbleLogger) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
