// Package layer is one fixed-size Bloom filter: its hash, its size and the
// kernels that probe it. Every filter in bloomd is a stack of layers.
//
// The [Blocked] layout splits the bitmap into one region per probe, and a
// region into blocks of one cache line:
//
//	bitmap  | region 0 | region 1 | ...
//	region  | block | block | ...             a probe picks one, from Hash.A
//	block   | word 0 | word 1 | ... | word 7  and a bit in each word, from Hash.B
//
// The [RedisBloom] layout is that of an imported filter.
//
// Lookups and [Layer.Read] are safe beside anything but [Layer.Release]. All other
// methods need the one lock that the layer's owner holds for writing.
package layer

import (
	"math/bits"
	"runtime"

	"github.com/bloomd-io/bloomd/internal/filter/memo"
)

// RunLength is the most hashes in a run. A uint64 names a subset of a run:
// bit i stands for hash i.
const RunLength = 64

// All is the subset that holds a whole run of n hashes.
func All(n int) uint64 { return 1<<uint(n) - 1 }

// A Layer is a bitmap whose bits only go from 0 to 1. A server holds millions of
// them, so the struct is small, and layers of one shape share their geometry.
type Layer struct {
	first    *uint64 // the bitmap's first word, unless the layer is still a list: see list.go
	geometry *geometry
	mapping  *mapping // nil for a bitmap on the Go heap
	dirty    uint32   // a bit per changed chunk of a bitmap on the Go heap
	probes   uint16
	layout   Layout
}

type geometry struct {
	span  uint64 // blocks in a region, or bits for the RedisBloom layout
	shape Shape
}

var geometries memo.Table[Shape, geometry]

func newGeometry(shape Shape) geometry {
	if shape.Layout == RedisBloom {
		return geometry{shape.Bytes * 8, shape}
	}
	return geometry{shape.Bytes / blockBytes / uint64(shape.Probes), shape}
}

// New returns an empty layer of a valid shape.
func New(shape Shape) (Layer, error) {
	first, mapped, err := allocate(shape)
	if err != nil {
		return Layer{}, err
	}
	return Layer{
		first:    first,
		geometry: geometries.Get(shape, newGeometry),
		mapping:  mapped,
		probes:   shape.Probes,
		layout:   shape.Layout,
	}, nil
}

// Shape returns what the layer was made with.
func (l *Layer) Shape() Shape { return l.geometry.shape }

// Capacity returns the number of items up to which the error rate holds.
func (l *Layer) Capacity() uint64 { return l.geometry.shape.Capacity }

// Layout returns the layout, whose hash the layer expects.
func (l *Layer) Layout() Layout { return l.layout }

func (l *Layer) span() uint64 { return l.geometry.span }

// Tuned reports whether the assembly kernel serves the layer. Once true, it stays so.
func (l *Layer) Tuned() bool { return l.layout == Blocked && useAssembly && !l.listed() }

// Contains reports whether all of h's bits are set.
func (l *Layer) Contains(h Hash) (found bool) {
	switch list := l.list(); {
	case list != nil:
		return l.containsListed(list, h)
	case l.layout == RedisBloom:
		found = l.containsRedisBloom(h)
	case useAssembly:
		found = containsTuned(l, h.A, h.B)
	default:
		found = l.containsBlocked(h)
	}
	runtime.KeepAlive(l)
	return found
}

// ContainsItem hashes an item and looks it up, in a Tuned layer. It is one assembly routine with few
// instructions, so that the processor can start on the caller's next lookup while this one waits for memory.
func (l *Layer) ContainsItem(item string) bool { return containsItemTuned(l, item) }

// ContainsRun returns those of the wanted hashes whose bits are all set.
func (l *Layer) ContainsRun(run []Hash, wanted uint64) (found uint64) {
	if !l.Tuned() {
		if list := l.list(); list != nil {
			return l.containsRunListed(list, run, wanted)
		}
		for ; wanted != 0; wanted &= wanted - 1 {
			if i := bits.TrailingZeros64(wanted); l.Contains(run[i]) {
				found |= 1 << i
			}
		}
		return found
	}
	// The first probe rules out nearly every miss, so only what passes it pays for the other cache lines.
	found = containsRunTuned(l.first, l.span(), 1, &run[0], wanted)
	if l.probes > 1 && found != 0 {
		l.Prefetch(run, found, true)
		found = containsRunTuned(l.first, l.span(), uint64(l.probes), &run[0], found)
	}
	runtime.KeepAlive(l)
	return found
}

// AddRun sets the bits of the wanted hashes, in order, and returns those that changed a bit.
func (l *Layer) AddRun(run []Hash, wanted uint64) (fresh uint64) {
	if l.mapping != nil && l.mapping.phase.Load() != settled {
		l.prepareAdds(run, wanted)
	}
	if l.Tuned() {
		fresh = addRunTuned(l.first, l.span(), uint64(l.probes), &run[0], wanted)
		runtime.KeepAlive(l)
		return fresh
	}
	if l.listed() {
		if fresh, wanted = l.addListed(run, wanted); wanted != 0 {
			fresh |= l.AddRun(run, wanted)
		}
		return fresh
	}
	add := l.addBlocked
	if l.layout == RedisBloom {
		add = l.addRedisBloom
	}
	for ; wanted != 0; wanted &= wanted - 1 {
		if i := bits.TrailingZeros64(wanted); add(run[i]) {
			fresh |= 1 << i
		}
	}
	runtime.KeepAlive(l)
	return fresh
}

// Large reports whether the bitmap is likely to be out of the processor's caches.
func (l *Layer) Large() bool { return l.mapping != nil }

// Prefetch starts to fetch, in a large layer, the cache line of each wanted hash's first probe, or of every probe.
func (l *Layer) Prefetch(run []Hash, wanted uint64, everyProbe bool) {
	if useAssembly && l.Large() {
		l.prefetch(run, wanted, everyProbe)
	}
}

// PrefetchItem starts to fetch an item's cache lines. It does so in a small layer too, since among many filters a small one may not be cached.
func (l *Layer) PrefetchItem(item []byte) {
	switch {
	case !useAssembly:
	case l.listed():
		prefetchBlocked((*uint64)(l.address()), 0, 1, new(Hash), 1) // a span of 0 means the first line
	default:
		l.prefetch([]Hash{Sum(l.layout, item)}, 1, true)
	}
}

func (l *Layer) prefetch(run []Hash, wanted uint64, everyProbe bool) {
	probes := uint64(l.probes)
	switch {
	case l.layout == RedisBloom && everyProbe:
		prefetchRedisBloom(l.first, l.span(), probes, &run[0], wanted)
	case l.layout == RedisBloom:
		// Half of the bits are set, so a miss takes two probes on average.
		prefetchRedisBloom(l.first, l.span(), min(probes, 3), &run[0], wanted)
	case everyProbe:
		prefetchBlocked(l.first, l.span(), probes, &run[0], wanted)
	default:
		prefetchBlocked(l.first, l.span(), 1, &run[0], wanted)
	}
}
