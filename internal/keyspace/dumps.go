package keyspace

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
)

// These bound the dumps that are remembered. The one left longest goes first.
const (
	maxDumps     = 1024
	maxDumpBytes = 16 << 20
	// plannedLayerBytes is about what a plan takes for each layer.
	plannedLayerBytes = 160
)

// dumpPatience is how long after its last call a dump counts as under way.
const dumpPatience = 10 * time.Second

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
	used           time.Time
	// stalled says that its filter was replaced and that it then outlasted dumpPatience, so other dumps may pass it.
	stalled bool
}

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
	state.used, state.stalled = time.Now(), false
	d.states = append(slices.Delete(d.states, 0, from), state)
}

// take removes and returns the dump that an iterator continues, if it is still of
// the key's filter e, which is locked. At the dump's end it returns neither that nor an error.
//
// Dumps in RedisBloom's format share their iterators, and a pool hides who calls.
// So where several dumps fit, the answer has to be right for each of them.
func (d *dumps) take(s *Session, e *entry, iterator int64) (*dumpState, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var current, replaced, stalled []*dumpState
	for _, state := range d.states {
		switch {
		case state.next != iterator && state.previous != iterator || state.name != name{e.db, e.key}:
		case state.entry == e:
			current = append(current, state)
		case state.stalled:
			stalled = append(stalled, state)
		default:
			replaced = append(replaced, state)
		}
	}
	if err := d.checkReplaced(s, current, replaced); err != nil {
		return nil, err
	}
	if err := d.checkStalled(s, iterator, current, stalled); err != nil {
		return nil, err
	}
	top := e.stack.Newest().Number()
	if len(current) == 0 {
		// After growth, the iterator could as well be from the middle of a longer dump that has been forgotten.
		if slices.Contains(d.ends, dumpEnd{filter: e.id, iterator: iterator, top: top}) ||
			slices.Contains(d.ends, dumpEnd{filter: e.id, iterator: iterator, native: true}) {
			return nil, nil
		}
		return nil, errUnknownDump
	}

	// They all go on as the longest: a chunk too many does no harm (see dump.IsHeld), and one too few does.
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

// checkReplaced fails a call that may be from the dump of a filter that has been replaced.
func (d *dumps) checkReplaced(s *Session, current, replaced []*dumpState) error {
	if len(replaced) == 0 {
		return nil
	}
	if time.Since(replaced[len(replaced)-1].used) < dumpPatience {
		// One dump ends with this error. Those of the old filter stay until the last, as their calls may still come.
		d.remove(slices.Concat(current, replaced)[0])
		return errReplaced
	}
	for _, state := range replaced {
		state.stalled = true
	}
	if calledLast(s, current) {
		return nil
	}
	d.remove(current...)
	return errReplaced
}

// checkStalled fails a call that is more likely from a stalled dump than from one of the present filter.
func (d *dumps) checkStalled(s *Session, iterator int64, current, stalled []*dumpState) error {
	for _, state := range stalled {
		switch {
		case len(current) == 0 && !state.endsAt(iterator):
			return errReplaced // or it would pass for the repeated end of a shorter dump
		case state.session == s && !calledLast(s, current):
			d.remove(state)
			return errReplaced
		}
	}
	return nil
}

// calledLast reports whether the last call of any of the dumps came from s.
func calledLast(s *Session, states []*dumpState) bool {
	return slices.ContainsFunc(states, func(state *dumpState) bool { return state.session == s })
}

func (d *dumps) remove(states ...*dumpState) {
	d.states = slices.DeleteFunc(d.states, func(state *dumpState) bool { return slices.Contains(states, state) })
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

func (d *dumps) forget() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.states, d.ends = nil, nil
}
