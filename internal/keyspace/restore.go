package keyspace

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/bloomd-io/bloomd/internal/wire"
)

// ErrOrphan says that a stored chunk belongs to no filter or layer, as one of an unfinished snapshot may.
var ErrOrphan = errors.New("the chunk belongs to no filter")

// Restore begins to load a snapshot into an empty keyspace, with its Header.
func (k *Keyspace) Restore(header []byte) error {
	k.lockAll()
	defer k.unlockAll()
	k.indexByID()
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
		return fmt.Errorf("restoring the snapshot's header: %w", err)
	}
	return nil
}

// RestoreFilter loads what [Sink.Filter] was given.
func (k *Keyspace) RestoreFilter(id uint64, description []byte) error {
	k.lockAll()
	defer k.unlockAll()
	k.indexByID()
	r := wire.NewReader(description)
	e, err := k.readEntry(id, r)
	if err == nil {
		e.stored = true
		k.bind(e)
		err = r.End()
	}
	if err != nil {
		return fmt.Errorf("restoring filter %d: %w", id, err)
	}
	return nil
}

// RestoreChunk loads what [Sink.Chunk] was given, after its filter and before
// any lookup. Different chunks may be loaded at the same time.
func (k *Keyspace) RestoreChunk(id, layer, index uint64, data []byte) error {
	k.writers.RLock()
	defer k.writers.RUnlock()
	e, ok := k.byID.Get(id)
	if !ok {
		return ErrOrphan
	}
	level := e.stack.Level(layer)
	if level == nil {
		return ErrOrphan
	}
	size := level.Shape().Bytes
	if index > (size-1)/ChunkSize || uint64(len(data)) != min(size-index*ChunkSize, ChunkSize) {
		return fmt.Errorf("restoring filter %d: chunk %d of %d bytes does not fit layer %d", id, index, len(data), layer)
	}
	level.Load(data, index*ChunkSize)
	return nil
}
