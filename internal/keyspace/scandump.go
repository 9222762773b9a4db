package keyspace

import (
	"hash/fnv"
	"sync"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/wire"
)

var pieceBuffers = sync.Pool{New: func() any { return new([dump.PieceSize]byte) }}

// ScanDump returns the chunk of a filter's dump that follows an iterator, and the
// next iterator. It begins with 0 and ends with 0. The dump holds every item added before it began.
// A call may be repeated.
func (s *Session) ScanDump(key []byte, iterator int64) (next int64, chunk []byte, err error) {
	s.beginRead()
	defer s.endRead()
	e, err := s.findWhole(key)
	if err != nil {
		return 0, nil, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()

	var state *dumpState
	if iterator == 0 {
		state = newDump(e, s.k.dumps.format(e), s.k.clock.offset.Load())
		state.next, chunk = state.base, state.plan.Header()
	} else {
		if state, err = s.k.dumps.take(e, iterator); state == nil {
			return 0, []byte{}, err
		}
		buffer := pieceBuffers.Get().(*[dump.PieceSize]byte)
		defer pieceBuffers.Put(buffer)
		piece := state.plan.Take(&e.stack, uint64(iterator-state.base), buffer[:])
		state.next, chunk = state.base+int64(piece.End()), state.plan.Append(nil, piece)
	}
	state.previous, next = iterator, state.next
	s.k.dumps.put(state)
	return next, chunk, nil
}

func newDump(e *entry, format dump.Format, clockOffset int64) *dumpState {
	description := e.stack.Export(clockOffset)
	state := &dumpState{name: e.name(), entry: e, base: 1}
	state.plan = dump.NewPlan(description, format)
	if state.plan.Format == dump.Native {
		sum := fnv.New64a()
		sum.Write(wire.AppendUints(nil, e.id))
		sum.Write(state.plan.Header())
		state.base = dump.MinNativeIterator + int64(sum.Sum64()%dump.MinNativeIterator)
	}
	return state
}
