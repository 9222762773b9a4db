package snapshot

import (
	"cmp"
	"context"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/persist/internal/disk"
)

// Chunks are committed in batches of at least this many tables, so that the disk never holds two whole copies.
const minBatchTables = 8

// descriptionBytes is about what a description and its deletion take in the tables.
const descriptionBytes = 64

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
	j.copied.Store(0)
	if err := j.dropOrphans(); err != nil {
		return err
	}
	w := &saver{
		job:     j,
		log:     log,
		chunks:  staging{job: j, series: "chunks"},
		filters: staging{job: j, series: "filters"},
	}
	defer w.chunks.abandon()
	defer w.filters.abandon()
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
	drops, err := j.stageDrops("orphans", j.orphans)
	if err != nil {
		return err
	}
	if err := j.change(j.pebbleOptions(), drops); err != nil {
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
	deletions
	log             Log
	chunks, filters staging
	key             []byte
	deleted         uint64 // filters

	first, next address // of the chunks in the open table
	unbroken    bool    // they have no gap
}

func (w *saver) Filter(id uint64, description []byte, firstLayer uint64) error {
	w.dropLayers(id, firstLayer)
	w.key = appendFilterKey(w.key[:0], id)
	return w.filters.set(w.key, description)
}

func (w *saver) Delete(id uint64) error {
	w.dropFilter(id)
	w.deleted++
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
	w.copied.Add(int64(len(data)))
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
// It leaves room for one table, so that a snapshot that cannot fit does not take what a repack needs.
func (w *saver) commitChunks() error {
	staged := w.chunks.readyBytes
	if staged == 0 {
		return nil
	}
	if free := disk.Available(w.FS, w.Dir); free < w.TableSize || staged < min(max(minBatchTables*w.TableSize, w.Bytes()/16), free/2) {
		return nil
	}
	if w.log.Sync() != nil {
		return nil // the last commit may be able to do without the log
	}
	err := w.change(w.pebbleOptions(), func(db *database, _ *manifest) error { return w.chunks.ingest(db) })
	if err == nil && w.lacksRoomForCopy() {
		w.compactLevels()
	}
	return err
}

func (w *saver) commit(header []byte) error {
	if err := cmp.Or(w.chunks.finish(), w.filters.finish()); err != nil {
		return err
	}
	drops, err := w.stageDrops("drops", w.spans)
	if err != nil {
		return err
	}
	label, err := w.log.Checkpoint()
	if err != nil {
		return err
	}
	return w.change(w.pebbleOptions(), func(db *database, next *manifest) error {
		next.Label, next.Keyspace = label, header
		next.Garbage += w.deleted * descriptionBytes
		if err := drops(db, next); err != nil {
			return err
		}
		if err := w.chunks.ingest(db); err != nil {
			return err
		}
		return w.filters.ingest(db)
	})
}
