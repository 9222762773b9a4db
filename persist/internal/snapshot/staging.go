package snapshot

import (
	"fmt"

	"github.com/cockroachdb/pebble/v2/objstorage/objstorageprovider"
	"github.com/cockroachdb/pebble/v2/sstable"
)

// A table keeps its range deletions in memory, both when written and when read.
const maxRangeDeletions = 4096

// A stagedTable is complete on the disk, and not yet part of the database.
type stagedTable struct {
	name     string
	replaces *span // if the table holds every chunk of a span
}

// A staging writes keys, in ascending order, into a series of tables.
type staging struct {
	job    job
	series string
	count  int // tables begun

	writer    *sstable.Writer // nil between tables
	name      string
	size      int // of the keys and values in the open table
	deletions int // of ranges, in the open table

	ready      []stagedTable
	readyBytes int64
}

// table returns the open table, or a new one.
func (s *staging) table() (*sstable.Writer, error) {
	if s.writer != nil {
		return s.writer, nil
	}
	s.count++
	s.name, s.size, s.deletions = fmt.Sprintf("%s-%d%s", s.series, s.count, stagedSuffix), 0, 0
	file, err := s.job.createTable(s.job.path(s.name))
	if err != nil {
		return nil, err
	}
	options := s.job.pebbleOptions()
	options.EnsureDefaults()
	s.writer = sstable.NewWriter(objstorageprovider.NewFileWritable(file), options.MakeWriterOptions(0, pebbleFormat.MaxTableFormat()))
	return s.writer, nil
}

// add writes to the open table, and finishes the table if it is full.
func (s *staging) add(size int, write func(*sstable.Writer) error) error {
	writer, err := s.table()
	if err != nil {
		return err
	}
	if err := write(writer); err != nil {
		return err
	}
	if s.size += size; int64(s.size) >= s.job.TableSize || s.deletions >= maxRangeDeletions {
		return s.finish()
	}
	return nil
}

func (s *staging) set(key, value []byte) error {
	return s.add(len(key)+len(value), func(w *sstable.Writer) error { return w.Set(key, value) })
}

func (s *staging) delete(key []byte) error {
	return s.add(len(key), func(w *sstable.Writer) error { return w.Delete(key) })
}

func (s *staging) deleteSpan(chunks span) error {
	return s.add(2*chunkKeySize, func(w *sstable.Writer) error {
		s.deletions++
		return w.DeleteRange(chunks.start.key(), chunks.end.key())
	})
}

// finish completes the open table, if there is one.
func (s *staging) finish() error {
	if s.writer == nil {
		return nil
	}
	writer := s.writer
	s.writer = nil
	if err := writer.Close(); err != nil {
		return err
	}
	s.ready = append(s.ready, stagedTable{name: s.name})
	s.readyBytes += int64(s.size)
	return nil
}

// abandon closes the open table after a failure. The end of the job removes the files.
func (s *staging) abandon() { _ = s.finish() }

// ingest moves the finished tables into the database.
func (s *staging) ingest(db *database) error {
	var overlays []string
	for _, table := range s.ready {
		if table.replaces == nil {
			overlays = append(overlays, table.name)
		} else if err := db.replace(*table.replaces, table.name); err != nil {
			return err
		}
	}
	s.ready, s.readyBytes = nil, 0
	if len(overlays) == 0 {
		return nil
	}
	return db.Ingest(db.ctx, overlays)
}
