package keyspace

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"github.com/bloomd-io/bloomd/internal/wire"
)

// ErrOrphan says that a stored chunk belongs to no filter or layer, as one of an unfinished snapshot may.
var ErrOrphan = errors.New("the chunk belongs to no filter")

// bindBatch is how many filters are restored between chances for others to take the locks.
const bindBatch = 256

// A Restorer loads a snapshot: first all filters, and then their chunks.
type Restorer struct {
	k       *Keyspace
	entries []*entry // by ascending id
}

// Restore begins to load a snapshot into an empty keyspace, with its Header.
func (k *Keyspace) Restore(header []byte) (*Restorer, error) {
	k.lockAll()
	defer k.unlockAll()
	k.byID = nil
	r := wire.NewReader(header)
	if k.nextID = r.Uint(); k.nextID == 0 {
		k.clock.read(r, k.following.Load())
		k.nextID = r.Uint()
	}
	if k.nextID == 0 {
		k.dumps.readReused(r)
		k.nextID = max(r.Uint(), 1)
	}
	k.restoreMirrored(r)
	k.restoreShard(r)
	var err error
	if r.More() {
		err = k.defaults.read(r)
	}
	if err = cmp.Or(r.End(), err); err != nil {
		return nil, fmt.Errorf("restoring the snapshot's header: %w", err)
	}
	return &Restorer{k: k}, nil
}

// Filter takes what [Sink.Filter] was given, in ascending order of id.
func (r *Restorer) Filter(id uint64, description []byte) error {
	if n := len(r.entries); n > 0 && r.entries[n-1].id >= id {
		return fmt.Errorf("restoring filter %d: it is out of order", id)
	}
	fields := wire.NewReader(description)
	e, err := r.k.readEntry(id, fields)
	if err == nil {
		e.stored = true
		r.entries = append(r.entries, e)
		err = fields.End()
	}
	if err != nil {
		return fmt.Errorf("restoring filter %d: %w", id, err)
	}
	return nil
}

// EndFilters puts the filters into the keyspace. It must follow the last, even after an error, so that a Reset frees them.
//
// Tables that are sized once, and filled in a loop that does nothing else, take a fraction of the time.
func (r *Restorer) EndFilters() {
	var counts [len(r.k.databases)]int
	for _, e := range r.entries {
		counts[e.db]++
	}
	r.k.lockAll()
	for db, count := range counts {
		if count > 0 {
			r.k.databases[db].reserve(count)
		}
	}
	r.k.unlockAll()
	for batch := range slices.Chunk(r.entries, bindBatch) {
		r.k.lockAll()
		r.prefetchCells(batch)
		for _, e := range batch {
			r.k.bind(e)
		}
		r.k.unlockAll()
	}
}

// prefetchCells reads the cell of each entry, so that the cache misses overlap.
func (r *Restorer) prefetchCells(batch []*entry) {
	var cells [bindBatch]*cell
	for i, e := range batch {
		db := &r.k.databases[e.db]
		cells[i] = &db.cells[db.home(hashKey(e.key))]
	}
	for _, c := range cells[:len(batch)] {
		runtime.KeepAlive(c.next)
	}
}

// A ChunkLoader loads bitmaps, after [Restorer.EndFilters] and before any lookup.
// Several may load different chunks at the same time.
type ChunkLoader struct {
	k       *Keyspace
	entries []*entry // from that of the last chunk on
}

// NewChunkLoader returns a loader for one goroutine.
func (r *Restorer) NewChunkLoader() *ChunkLoader { return &ChunkLoader{r.k, r.entries} }

// Chunk takes what [Sink.Chunk] was given, in ascending order of id.
func (l *ChunkLoader) Chunk(id, layer, index uint64, data []byte) error {
	for len(l.entries) > 0 && l.entries[0].id < id {
		l.entries = l.entries[1:]
	}
	if len(l.entries) == 0 || l.entries[0].id != id {
		return ErrOrphan
	}
	l.k.writers.RLock()
	defer l.k.writers.RUnlock()
	level := l.entries[0].stack.Level(layer)
	if level == nil {
		return ErrOrphan
	}
	if !level.LoadChunk(index, data) {
		return fmt.Errorf("restoring filter %d: chunk %d of %d bytes does not fit layer %d", id, index, len(data), layer)
	}
	return nil
}
