package stack

import "github.com/bloomd-io/bloomd/internal/filter/layer"

// ContainsOne reports whether the filter may hold item. A windowed filter is
// asked as of now; with now 0 it answers from every layer that it still has.
func (s *Stack) ContainsOne(item string, now int64) bool {
	return s.contains(layer.Sum(s.newest.Load().Layout(), item), now)
}

func (s *Stack) contains(h layer.Hash, now int64) bool {
	for l := s.newest.Load(); s.live(l, now); l = l.older.Load() {
		if l.Contains(h) {
			return true
		}
	}
	return false
}

// Contains sets found[i] as ContainsOne would answer for items[i].
func Contains[T layer.Item](s *Stack, items []T, found []bool, now int64) {
	if len(items) == 1 {
		found[0] = s.ContainsOne(layer.Text(items[0]), now)
		return
	}
	var buffer [layer.RunLength]layer.Hash
	for len(items) > 0 {
		newest := s.newest.Load()
		run := hashRun(newest, items, &buffer, false)
		missing := layer.All(len(run))
		for l := newest; missing != 0 && s.live(l, now); l = l.older.Load() {
			if older := l.older.Load(); older != nil {
				older.Prefetch(run, missing, false)
			}
			missing &^= l.ContainsRun(run, missing)
		}
		spread(^missing, found[:len(run)])
		items, found = items[len(run):], found[len(run):]
	}
}

// hashRun hashes the first items, as many as make a run, and prefetches their place in a layer.
func hashRun[T layer.Item](l *Level, items []T, buffer *[layer.RunLength]layer.Hash, everyProbe bool) []layer.Hash {
	run := buffer[:min(len(items), layer.RunLength)]
	layer.SumRun(&l.Layer, items[:len(run)], run, everyProbe)
	return run
}

// spread sets flags[i] to bit i of subset.
func spread(subset uint64, flags []bool) {
	for ; len(flags) >= 8; subset, flags = subset>>8, flags[8:] {
		*(*[8]bool)(flags) = spreadBytes[uint8(subset)]
	}
	for i := range flags {
		flags[i] = subset&1 != 0
		subset >>= 1
	}
}

// spreadBytes holds the flags of each subset of eight.
var spreadBytes = func() (table [256][8]bool) {
	for subset := range table {
		for i := range 8 {
			table[subset][i] = subset>>i&1 != 0
		}
	}
	return table
}()

// Prefetch starts to fetch what adds or lookups of items will read of the newest layer, if that is too large for the caches.
func Prefetch[T layer.Item](s *Stack, items []T) {
	var buffer [layer.RunLength]layer.Hash
	for top := s.newest.Load(); len(items) > 0 && top.Large(); {
		items = items[len(hashRun(top, items, &buffer, true)):]
	}
}
