package snapshot

import (
	"context"
	"errors"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/persist/internal/disk"
)

const (
	// Chunks are committed in batches of at least this many tables, so that the disk never holds two whole copies.
	minBatchTables = 8

	// The size of this many deleted spans is looked up; further ones are guessed.
	maxMeasuredSpans = 1024
)

// A Log is the owner's record of changes. The chunks of a snapshot are copied
// after its cut, and must not reach the disk before the later changes that they hold.
type Log interface {
	// Sync makes all changes so far durable.
	Sync() error
	// Checkpoint is called once everything is copied. It sees to the same, and labels the snapshot.
	Checkpoint() (Label, error)
}

// Save writes what has changed in a keyspace since its last snapshot, and finishes snap.
// See [disk.NewPacer] for shouldRest.
func (s *Store) Save(ctx context.Context, snap *keyspace.Snapshot, log Log, shouldRest func() bool) (err error) {
	defer func() { snap.Finish(err == nil) }()
	j := s.begin(ctx, disk.NewPacer(shouldRest))
	defer j.end()
	j.tidy() // after a crash, that is room
	if err := j.dropOrphans(); err != nil {
		return err
	}
	w := &saver{
		job:     j,
		log:     log,
		chunks:  staging{job: j, series: "chunks"},
		filters: staging{job: j, series: "filters"},
		drops:   staging{job: j, series: "drops"},
	}
	defer w.chunks.abandon()
	defer w.filters.abandon()
	defer w.drops.abandon()
	if err := snap.Walk(w); err != nil {
		return err
	}
	return w.commit(snap.Header)
}

// dropOrphans keeps a new filter or layer from inheriting the chunks of one that a crash undid.
func (j job) dropOrphans() error {
	if len(j.orphans) == 0 {
		return nil
	}
	w := &saver{job: j, drops: staging{job: j, series: "orphans"}}
	defer w.drops.abandon()
	for _, orphans := range j.orphans {
		if err := w.drop(orphans); err != nil {
			return err
		}
	}
	if err := w.finishDrops(); err != nil {
		return err
	}
	if err := j.change(j.pebbleOptions(), w.ingestDrops); err != nil {
		return err
	}
	j.orphans = nil
	return nil
}

// A saver is the [keyspace.Sink] of one snapshot. Bits only go from 0 to 1, so
// new chunks are right beside old descriptions and may be committed early.
// Descriptions and deletions wait for the last commit.
type saver struct {
	job
	log                    Log
	chunks, filters, drops staging
	key                    []byte

	first, next address // of the chunks in the open table
	unbroken    bool    // they have no gap

	dropping   span // is extended while deletions adjoin
	dropped    []span
	unmeasured uint64
}

func (w *saver) Filter(id uint64, description []byte, firstLayer uint64) error {
	if firstLayer > 0 {
		if err := w.drop(span{address{id: id}, address{id: id, layer: firstLayer}}); err != nil {
			return err
		}
	}
	w.key = appendFilterKey(w.key[:0], id)
	return w.filters.set(w.key, description)
}

func (w *saver) Delete(id uint64) error {
	if err := w.drop(span{address{id: id}, address{id: id + 1}}); err != nil {
		return err
	}
	w.key = appendFilterKey(w.key[:0], id)
	return w.filters.delete(w.key)
}

// Chunk starts a table with each stripe, an aligned run of one layer's chunks that fills one.
// When all of a stripe has changed, as under steady adds, its new table replaces the old outright.
func (w *saver) Chunk(id, layer, index uint64, data []byte) error {
	at, startsStripe := address{id, layer, index}, index%uint64(w.TableSize/keyspace.ChunkSize) == 0
	if startsStripe && index > 0 {
		if err := w.chunks.finish(); err != nil {
			return err
		}
	}
	if w.chunks.writer == nil {
		if err := w.commitChunks(); err != nil {
			return err
		}
		w.first, w.next, w.unbroken = at, at, startsStripe
	}
	w.unbroken, w.next = w.unbroken && at == w.next, at.next()
	w.key = at.appendKey(w.key[:0])
	if err := w.chunks.set(w.key, data); err != nil {
		return err
	}
	if w.chunks.writer == nil && w.unbroken {
		w.chunks.ready[len(w.chunks.ready)-1].replaces = &span{w.first, w.next}
	}
	return nil
}

// commitChunks commits the finished tables if there are enough of them, or little room for more.
func (w *saver) commitChunks() error {
	staged := w.chunks.readyBytes
	if staged == 0 || staged < min(max(minBatchTables*w.TableSize, w.Bytes()/16), disk.Available(w.FS, w.Dir)/2) {
		return nil
	}
	if w.log.Sync() != nil {
		return nil // the last commit may be able to do without the log
	}
	err := w.change(w.pebbleOptions(), func(db *database, _ *manifest) error { return w.chunks.ingest(db) })
	if err == nil && w.cramped() {
		w.compactLevels()
	}
	return err
}

func (w *saver) drop(chunks span) error {
	if w.dropping != (span{}) && w.dropping.end == chunks.start {
		w.dropping.end = chunks.end
		return nil
	}
	previous := w.dropping
	if w.dropping = chunks; previous == (span{}) {
		return nil
	}
	if len(w.dropped) < maxMeasuredSpans {
		w.dropped = append(w.dropped, previous)
	} else {
		w.unmeasured++
	}
	return w.drops.deleteSpan(previous)
}

func (w *saver) finishDrops() error { return errors.Join(w.drop(span{}), w.drops.finish()) }

func (w *saver) ingestDrops(db *database, next *manifest) error {
	next.Garbage += w.unmeasured * blockSize
	for _, chunks := range w.dropped {
		size, err := db.EstimateDiskUsage(chunks.start.key(), chunks.end.key())
		if err != nil {
			return err
		}
		next.Garbage += size
	}
	return w.drops.ingest(db)
}

func (w *saver) commit(header []byte) error {
	for _, finish := range []func() error{w.chunks.finish, w.filters.finish, w.finishDrops} {
		if err := finish(); err != nil {
			return err
		}
	}
	label, err := w.log.Checkpoint()
	if err != nil {
		return err
	}
	return w.change(w.pebbleOptions(), func(db *database, next *manifest) error {
		next.Label, next.Keyspace = label, header
		if err := w.ingestDrops(db, next); err != nil {
			return err
		}
		if err := w.chunks.ingest(db); err != nil {
			return err
		}
		return w.filters.ingest(db)
	})
}
