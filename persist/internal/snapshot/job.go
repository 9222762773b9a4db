package snapshot

import (
	"bufio"
	"context"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/bloomd-io/bloomd/persist/internal/disk"
)

// Tables are written in aligned pieces, which the kernel caches in few large
// pages. It is asked to write each piece out at once: left to the final sync,
// that would keep the core and the disk from everyone else for milliseconds.
const (
	pieceSize      = 128 << 10
	piecesInFlight = 4 // earlier ones have reached the disk, mostly
)

// A job is one piece of work on a store: it gives way to connections, and stops with its context.
type job struct {
	*Store
	ctx   context.Context
	pacer *disk.Pacer
}

// begin starts a job, which holds the store until it ends.
func (s *Store) begin(ctx context.Context, pacer *disk.Pacer) job {
	s.mu.Lock()
	return job{s, ctx, pacer}
}

func (j job) end() {
	j.tidy()
	j.pacer.Close()
	j.mu.Unlock()
}

func (j job) step() error {
	j.pacer.Step()
	return j.ctx.Err()
}

// A tableReader takes a step of its job at each read.
type tableReader struct {
	vfs.File
	job job
}

func (j job) openTable(path string, options ...vfs.OpenOption) (vfs.File, error) {
	file, err := j.FS.Open(path, options...)
	if err != nil {
		return nil, err
	}
	return tableReader{file, j}, nil
}

func (r tableReader) ReadAt(data []byte, offset int64) (int, error) {
	if err := r.job.step(); err != nil {
		return 0, err
	}
	return r.File.ReadAt(data, offset)
}

// A tableWriter takes a step of its job at each write. It must be synced before it is closed.
type tableWriter struct {
	vfs.File
	job    job
	pieces *bufio.Writer
}

func (j job) createTable(path string) (vfs.File, error) {
	file, err := j.FS.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, err
	}
	return j.writeTable(file), nil
}

func (j job) writeTable(file vfs.File) tableWriter {
	return tableWriter{file, j, bufio.NewWriterSize(&pieceWriter{file: file, pacer: j.pacer}, pieceSize)}
}

func (w tableWriter) Write(data []byte) (int, error) {
	if err := w.job.step(); err != nil {
		return 0, err
	}
	return w.pieces.Write(data)
}

func (w tableWriter) SyncTo(int64) (fullSync bool, err error) { return false, nil }

func (w tableWriter) SyncData() error { return w.Sync() }

func (w tableWriter) Sync() error {
	if err := w.pieces.Flush(); err != nil {
		return err
	}
	return w.File.Sync()
}

type pieceWriter struct {
	file   vfs.File
	pacer  *disk.Pacer
	offset int64
}

func (w *pieceWriter) Write(piece []byte) (int, error) {
	n, err := w.file.Write(piece)
	w.pacer.Step()
	disk.StartWriteback(w.file, w.offset, int64(n))
	// A job that has the time reuses a few pages of cache, since fresh ones can stall a virtual
	// machine. The first piece stays: Pebble reads it to ingest the table.
	if written := w.offset - piecesInFlight*pieceSize; written > pieceSize && w.pacer.Rested() {
		w.pacer.Step()
		disk.Uncache(w.file, pieceSize, written-pieceSize)
	}
	w.offset += int64(n)
	return n, err
}
