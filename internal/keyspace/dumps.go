package keyspace

import (
	"errors"
	"slices"
	"sync"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
)

// These bound the dumps that are remembered. The least recently used is forgotten first.
const (
	maxDumps     = 1024
	maxDumpBytes = 16 << 20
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
	// An iterator is base plus a position. In RedisBloom's format base is 1. In bloomd's it is
	// a hash that differs for each filter, and is small enough for a JavaScript number.
	base           int64
	next, previous int64 // the iterator expected, and the one that a retry would bring
}

// sharesIterators reports whether other dumps of the key may have the same iterators.
func (d *dumpState) sharesIterators() bool { return d.plan.Format == dump.RedisBloom }

// replaced reports whether the dump's filter has left its name. It needs index or writers held.
func (d *dumpState) replaced() bool { return d.entry.dead || d.name != d.entry.name() }

// endsAt reports whether an iterator is past the dump's last chunk.
func (d *dumpState) endsAt(iterator int64) bool { return uint64(iterator-d.base) >= d.plan.End() }

func (d *dumpState) cost() int {
	return len(d.name.key) + plannedLayerBytes*len(d.plan.Description.Layers)
}

// A dumpEnd is the last call of a dump, kept in case it is repeated.
type dumpEnd struct {
	filter   uint64
	iterator int64
	// top is the newest layer of a dump in RedisBloom's format, and otherwise 0 with native set.
	top    uint64
	native bool
}

type dumps struct {
	mu     sync.Mutex   // guards the rest
	states []*dumpState // the one used last is last
	ends   []dumpEnd    // likewise
	reused reusedNames
}

// format returns the format for a new dump of a filter: see reused.go.
func (d *dumps) format(e *entry) dump.Format {
	if dump.WireFormat(e.stack.Params().Layout) == dump.Native {
		return dump.Native
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	key := e.name()
	earlier := func(state *dumpState) bool { return state.entry != e && state.name == key && state.sharesIterators() }
	if d.reused.has(key) || slices.ContainsFunc(d.states, earlier) {
		return dump.Native
	}
	return dump.RedisBloom
}

// put remembers a dump until its next call, and forgets the oldest if there are too many.
func (d *dumps) put(state *dumpState) {
	d.mu.Lock()
	defer d.mu.Unlock()
	from, bytes := len(d.states), state.cost()
	for ; from > 0 && len(d.states)-from < maxDumps-1; from-- {
		if bytes += d.states[from-1].cost(); bytes > maxDumpBytes {
			break
		}
	}
	for _, dropped := range d.states[:from] {
		d.reused.lose(dropped)
	}
	d.states = append(slices.Delete(d.states, 0, from), state)
}

// take removes and returns the dump that an iterator continues, if it is still of
// the key's filter e, which is locked. At the dump's end it returns neither that nor an error.
//
// Dumps in RedisBloom's format share their iterators, and a client with a connection pool makes each call
// on any connection. So several dumps may match a call, and the answer has to be right for each of them.
func (d *dumps) take(e *entry, iterator int64) (*dumpState, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	key := e.name()
	var current []*dumpState
	var replaced *dumpState
	for _, state := range d.states {
		switch {
		case state.next != iterator && state.previous != iterator || state.name != key:
		case state.entry == e:
			current = append(current, state)
		case replaced == nil || state.next == iterator:
			replaced = state
		}
	}
	if replaced != nil {
		if d.remove(replaced); replaced.sharesIterators() {
			d.reused.add(key.hash(), retryTime)
		}
		return nil, errReplaced
	}
	top := e.stack.Newest().Number()
	if len(current) == 0 {
		// After growth, the iterator could as well be from the middle of a longer dump that has been forgotten.
		if slices.Contains(d.ends, dumpEnd{filter: e.id, iterator: iterator, top: top}) && !d.reused.has(key) ||
			slices.Contains(d.ends, dumpEnd{filter: e.id, iterator: iterator, native: true}) {
			return nil, nil
		}
		return nil, errUnknownDump
	}

	// All that match continue with the longest plan. An extra chunk does no harm (see dump.IsHeld), but a missing one loses items.
	state, longest := current[0], current[0].plan
	for _, other := range current {
		if other.next == iterator {
			state = other
		}
		if other.plan.End() > longest.End() {
			longest = other.plan
		}
	}
	for _, other := range current {
		other.plan = longest
	}
	d.remove(state)
	if !state.endsAt(iterator) {
		return state, nil
	}
	end := dumpEnd{filter: e.id, iterator: iterator, native: longest.Format == dump.Native}
	if !end.native {
		end.top = uint64(len(longest.Description.Layers) - 1)
	}
	d.ends = append(d.ends[max(len(d.ends)+1-maxDumps, 0):], end)
	return nil, nil
}

func (d *dumps) remove(state *dumpState) {
	d.states = slices.DeleteFunc(d.states, func(other *dumpState) bool { return other == state })
}

// rollBack forgets the dumps whose plans have layers that a rollback has removed. Otherwise take could give such a plan to other dumps.
func (d *dumps) rollBack(e *entry) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.states = slices.DeleteFunc(d.states, func(state *dumpState) bool {
		layers := state.plan.Description.Layers
		gone := state.entry == e && layers[len(layers)-1].Number > e.stack.Newest().Number()
		if gone {
			d.reused.lose(state)
		}
		return gone
	})
}

// pass lets the dumps of a filter go on in a merge's result, which has all of its layers and bits.
func (d *dumps) pass(from, to *entry) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, state := range d.states {
		if state.entry == from {
			state.entry = to
		}
	}
}
