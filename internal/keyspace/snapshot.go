package keyspace

import (
	"cmp"
	"errors"
	"slices"

	"github.com/bloomd-io/bloomd/internal/filter/layer"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/wire"
)

// ChunkSize is the size of a stored piece of bitmap. A layer's last chunk may be shorter.
const ChunkSize = layer.ChunkSize

var errReset = errors.New("the keyspace was reset during the snapshot")

// A Sink stores what a snapshot finds changed. It is called with no lock held,
// in ascending order of id, layer and index. The buffers are reused.
type Sink interface {
	// Filter replaces a filter's description (see entry.appendState). Its chunks
	// in layers below firstLayer are garbage.
	Filter(id uint64, description []byte, firstLayer uint64) error
	// Chunk replaces a piece of bitmap (see [layer.Layer.ReadChunk]). One that was never stored is all zeros.
	Chunk(id, layer, index uint64, data []byte) error
	// Delete removes a filter with its chunks.
	Delete(id uint64) error
}

// A Snapshot is what changed since the last one that was committed.
//
// Its descriptions are exactly those at Position. Its bits are copied while adds
// go on, so they may include later ones, and a filter deleted meanwhile may lack
// some. Applying the records after Position puts both right. Therefore the log
// must be durable up to its present tail before anything copied becomes durable.
type Snapshot struct {
	Position Position
	Header   []byte // see Keyspace.header

	k       *Keyspace
	epoch   uint32
	entries []*entry
	atCut   map[*entry]capture // guarded by changes.mu
	taken   []takenChunk       // of layers that have several
}

// A capture is an entry as it stood. That of a deleted entry is empty.
type capture struct {
	description []byte
	levels      []*stack.Level
}

type takenChunk struct {
	level *stack.Level
	index uint64
}

func (e *entry) capture(buffers capture) capture {
	if e.dead {
		return capture{}
	}
	return capture{e.appendState(buffers.description), e.stack.AppendLevels(buffers.levels)}
}

// Snapshot begins a snapshot, in constant time. Finish it before the next.
func (k *Keyspace) Snapshot() *Snapshot {
	k.writers.Lock()
	defer k.writers.Unlock()
	snapshot := &Snapshot{k: k, Position: k.log.Tail(), Header: k.header()}
	k.changes.cut(snapshot)
	return snapshot
}

// header returns what a snapshot holds beside its filters:
//
//	0 and a clockMark, once there has been one or if the next line follows
//	0 and the reused names, if there are any (see dumps.encodeReused)
//	the next filter id
//	the names with mirrors, if there are any (see appendMirrored)
//	the shard, once there has been one (see appendShard)
//	the defaults, if they were logged (see defaults.append)
func (k *Keyspace) header() (header []byte) {
	reused := k.dumps.encodeReused()
	if k.clock.used.Load() || reused != nil {
		header = newMark(k.clock.now()).append([]byte{0})
	}
	if reused != nil {
		header = append(append(header, 0), reused...)
	}
	return k.defaults.append(k.appendShard(k.appendMirrored(wire.AppendUints(header, k.nextID))))
}

// Walk passes the changes to a sink. It locks a filter only to copy one chunk.
func (s *Snapshot) Walk(sink Sink) error {
	slices.SortFunc(s.entries, func(a, b *entry) int { return cmp.Compare(a.id, b.id) })
	buffers, chunk := capture{make([]byte, 0, 1024), make([]*stack.Level, 0, 32)}, make([]byte, ChunkSize)
	for _, e := range s.entries {
		state, stored, err := s.read(e, buffers)
		switch {
		case err != nil:
		case state.description != nil:
			err = s.walkFilter(sink, e, state, chunk)
		case stored:
			err = sink.Delete(e.id)
		}
		if err != nil {
			return err
		}
	}
	return s.check()
}

// check fails after a Reset, which takes the bits away.
func (s *Snapshot) check() error {
	s.k.changes.mu.Lock()
	defer s.k.changes.mu.Unlock()
	if s.k.changes.current != s {
		return errReset
	}
	return nil
}

// read returns an entry as it was at the cut, and whether the store may hold it.
func (s *Snapshot) read(e *entry, buffers capture) (state capture, stored bool, err error) {
	s.k.index.RLock()
	defer s.k.index.RUnlock()
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.epoch == s.epoch {
		state, e.epoch = e.capture(buffers), 0
	} else {
		s.k.changes.mu.Lock()
		state = s.atCut[e]
		delete(s.atCut, e)
		s.k.changes.mu.Unlock()
	}
	e.stored = e.stored || state.description != nil
	return state, e.stored, s.check()
}

func (s *Snapshot) walkFilter(sink Sink, e *entry, state capture, buffer []byte) error {
	if err := sink.Filter(e.id, state.description, state.levels[0].Number()); err != nil {
		return err
	}
	for _, level := range state.levels {
		for from := uint64(0); ; {
			index, size := s.takeChunk(e, level, from, buffer)
			if size > 0 {
				if err := sink.Chunk(e.id, level.Number(), index, buffer[:size]); err != nil {
					return err
				}
			}
			if size < ChunkSize {
				break
			}
			from = index + 1
		}
	}
	return nil
}

// takeChunk copies the next changed chunk. Its size is 0 if there is none.
func (s *Snapshot) takeChunk(e *entry, level *stack.Level, from uint64, buffer []byte) (index uint64, size int) {
	s.k.index.RLock()
	defer s.k.index.RUnlock()
	e.mu.Lock()
	defer e.mu.Unlock()
	if level.Released() {
		return 0, 0
	}
	index, ok := level.TakeChunk(from)
	if !ok {
		return 0, 0
	}
	if level.Shape().Bytes > ChunkSize {
		s.taken = append(s.taken, takenChunk{level, index})
	}
	return index, level.ReadChunk(index, buffer)
}

// Finish ends the snapshot. Unless it was committed, the next one has its changes too.
func (s *Snapshot) Finish(committed bool) {
	if committed {
		s.k.changes.end(s)
		return
	}
	s.k.writers.Lock()
	defer s.k.writers.Unlock()
	if !s.k.changes.end(s) {
		return
	}
	for _, e := range s.entries {
		s.k.changes.touch(e)
		for _, level := range e.stack.Levels() {
			if level.Shape().Bytes <= ChunkSize {
				level.MarkChunk(0)
			}
		}
	}
	for _, chunk := range s.taken {
		if !chunk.level.Released() {
			chunk.level.MarkChunk(chunk.index)
		}
	}
}
