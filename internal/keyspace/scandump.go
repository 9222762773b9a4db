package keyspace

import (
	"errors"
	"hash/fnv"
	"slices"
	"sync"

	"github.com/bloomd-io/bloomd/internal/dump"
	"github.com/bloomd-io/bloomd/internal/wire"
)

// These bound the unfinished dumps that are remembered. The one left longest goes first.
const (
	maxDumps     = 1024
	maxDumpBytes = 64 << 20
	// plannedLayerBytes is about what a plan takes for each layer.
	plannedLayerBytes = 160
)

var (
	errReplaced    = errors.New("the key was replaced during the dump: start again from 0")
	errUnknownDump = errors.New("no dump under way has this iterator: start again from 0")
)

// A dumpState is a dump under way. It keeps the layers of its header, whatever
// grows later. It is not the session's, since clients pool their connections.
type dumpState struct {
	name  name
	entry *entry
	plan  *dump.Plan
	// An iterator is base plus a position. RedisBloom's format has base 1. bloomd's
	// has one of its own for each filter, which JavaScript's numbers can hold.
	base           int64
	next, previous int64 // the iterator expected, and the one that a retry would bring
	session        *Session
}

func (d *dumpState) cost() int {
	return len(d.name.key) + plannedLayerBytes*len(d.plan.Description.Layers)
}

var pieceBuffers = sync.Pool{New: func() any { return new([dump.PieceSize]byte) }}

type dumps struct {
	mu     sync.Mutex
	states []*dumpState // guarded by mu; the one used last is last
}

// ScanDump returns the chunk of a filter's dump that follows an iterator, and the
// next iterator. It begins with 0 and ends with 0. The dump holds every item added before it began.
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
		state = newDump(e)
		state.next, chunk = state.base, state.plan.Header()
	} else {
		if state, err = s.k.dumps.take(s, e, iterator); err != nil {
			return 0, nil, err
		}
		position := uint64(iterator - state.base)
		if position == state.plan.End() {
			return 0, []byte{}, nil
		}
		buffer := pieceBuffers.Get().(*[dump.PieceSize]byte)
		defer pieceBuffers.Put(buffer)
		piece := state.plan.Take(&e.stack, position, buffer[:])
		state.next, chunk = state.base+int64(piece.End()), state.plan.Append(nil, piece)
	}
	state.previous, state.session = iterator, s
	next = state.next
	s.k.dumps.put(state)
	return next, chunk, nil
}

func newDump(e *entry) *dumpState {
	description := e.stack.Describe()
	state := &dumpState{name: name{e.db, e.key}, entry: e, base: 1}
	state.plan = dump.NewPlan(description, dump.WireFormat(description.Layout))
	if state.plan.Format == dump.Native {
		const floor = 1 << 51
		sum := fnv.New64a()
		sum.Write(wire.AppendUints(nil, e.id))
		sum.Write(state.plan.Header())
		state.base = floor + int64(sum.Sum64()%floor)
	}
	return state
}

func (d *dumps) put(state *dumpState) {
	d.mu.Lock()
	defer d.mu.Unlock()
	from, bytes := len(d.states), state.cost()
	for ; from > 0 && len(d.states)-from < maxDumps-1; from-- {
		if bytes += d.states[from-1].cost(); bytes > maxDumpBytes {
			break
		}
	}
	d.states = append(slices.Delete(d.states, 0, from), state)
}

// take removes and returns the dump that an iterator continues, if it is still of the key's filter e.
//
// Dumps in RedisBloom's format share their iterators, so several may fit. Then the
// session's own latest counts; failing that, one of a replaced filter spoils it for all.
func (d *dumps) take(s *Session, e *entry, iterator int64) (*dumpState, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	best, bestRank := -1, 0
	for i, state := range d.states {
		rank := 0
		switch {
		case state.name != name{e.db, e.key}:
		case state.next == iterator && state.session == s:
			rank = 4
		case state.next == iterator && state.entry != e:
			rank = 3
		case state.next == iterator:
			rank = 2
		case state.previous == iterator:
			rank = 1
		}
		if rank > 0 && rank >= bestRank {
			best, bestRank = i, rank
		}
	}
	if best < 0 {
		return nil, errUnknownDump
	}
	state := d.states[best]
	if state.entry != e {
		if state.session != s {
			// Whose call this was is unknown, so all that fit end here, and the next dump meets none of them.
			d.states = slices.DeleteFunc(d.states, func(other *dumpState) bool { return other.name == state.name && other.next == iterator })
		}
		return nil, errReplaced
	}
	d.states = slices.Delete(d.states, best, best+1)
	return state, nil
}
