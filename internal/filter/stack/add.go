package stack

import (
	"math/bits"

	"github.com/bloomd-io/bloomd/internal/filter/layer"
)

// AddOne adds item, and reports whether the filter did not hold it before.
func (s *Stack) AddOne(item string, w *Writer) (bool, error) {
	run := [1]layer.Hash{layer.Sum(s.newest.Load().Layout(), item)}
	// The usual case, in so few instructions that the next add starts while this one waits for memory.
	if only := s.Only(); only != nil && (w.Overfill || only.count < only.Capacity()) {
		w.beforeAdd(only, run[:], 1)
		fresh := only.AddRun(run[:], 1)
		only.count += fresh
		w.recordAdd(only, run[:], fresh)
		return fresh != 0, nil
	}
	fresh, _, err := s.addRun(run[:], w)
	return fresh != 0, err
}

// Add adds items in order and, unless added is nil, sets added[i] as AddOne would answer.
// On an error it stops, and returns how many items it had dealt with.
func Add[T layer.Item](s *Stack, items []T, added []bool, w *Writer) (done int, err error) {
	if len(items) == 1 && added != nil {
		if added[0], err = s.AddOne(layer.Text(items[0]), w); err != nil {
			return 0, err
		}
		return 1, nil
	}
	var buffer [layer.RunLength]layer.Hash
	for done < len(items) && err == nil {
		var fresh uint64
		var n int
		fresh, n, err = s.addRun(hashRun(s.newest.Load(), items[done:], &buffer, true), w)
		if added != nil {
			spread(fresh, added[done:done+n])
		}
		done += n
	}
	return done, err
}

// AddOrContain is [Add] for at most one run of items, of which those in the subset lookups are only looked up.
// Each answer is the one that it would be if the items came one by one.
func AddOrContain[T layer.Item](s *Stack, items []T, lookups uint64, answers []bool, w *Writer) (done int, err error) {
	var buffer [layer.RunLength]layer.Hash
	run := hashRun(s.newest.Load(), items, &buffer, true)
	for done < len(run) && err == nil {
		if lookups>>done&1 != 0 {
			answers[done] = s.contains(run[done], w.Now)
			done++
			continue
		}
		var fresh uint64
		var n int
		fresh, n, err = s.addRun(run[done:min(done+bits.TrailingZeros64(lookups>>done), len(run))], w)
		spread(fresh, answers[done:done+n])
		done += n
	}
	return done, err
}

// addRun returns the hashes that were new to the filter, and how many it dealt with.
func (s *Stack) addRun(run []layer.Hash, w *Writer) (fresh uint64, done int, err error) {
	top := s.newest.Load()
	if s.closed(top, w.Now) {
		if top, err = s.slide(w); err != nil {
			return 0, 0, err
		}
	}

	todo := layer.All(len(run))
	past := top.older.Load()
	for ; past != nil && past.sameGeneration(top); past = past.older.Load() {
		if older := past.older.Load(); older != nil {
			older.Prefetch(run, todo, false)
		}
		todo &^= past.ContainsRun(run, todo)
	}

	for todo != 0 {
		part := todo
		if capacity := top.Capacity(); top.count+layer.RunLength > capacity && !w.Overfill {
			part = lowest(todo, capacity-min(top.count, capacity))
		}
		if part != 0 {
			w.beforeAdd(top, run, part)
			written := top.AddRun(run, part)
			top.count += uint64(bits.OnesCount64(written))
			w.recordAdd(top, run, written)
			fresh, todo = fresh|written, todo&^part
		} else if todo &^= top.ContainsRun(run, todo); todo != 0 {
			if top, err = s.grow(w); err != nil {
				break
			}
		}
	}

	if past != nil {
		fresh &^= s.carry(past, run, fresh, w)
	}
	return fresh, min(bits.TrailingZeros64(todo), len(run)), err
}

// lowest returns the n lowest members of a subset.
func lowest(subset, n uint64) uint64 {
	rest := subset
	for ; n > 0 && rest != 0; n-- {
		rest &= rest - 1
	}
	return subset &^ rest
}
