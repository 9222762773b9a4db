package layer

import (
	"unsafe"

	"github.com/spaolacci/murmur3"
)

// A Layout is a hash function and a way to spread its bits over a bitmap.
// The values are stored.
type Layout uint8

const (
	// Blocked is bloomd's own layout.
	Blocked Layout = iota
	// RedisBloom is the layout of a filter imported from RedisBloom.
	RedisBloom
)

func (l Layout) String() string {
	if l == RedisBloom {
		return "redisbloom"
	}
	return "blocked"
}

// A Hash is all that a layer needs to know of an item.
type Hash struct{ A, B uint64 }

// An Item is what filters hold.
type Item interface{ string | []byte }

// Sum hashes an item for layers of one layout. The seeds are fixed, so that
// filters built apart can be merged.
func Sum[T Item](layout Layout, item T) Hash { return sum(layout, Text(item)) }

func sum(layout Layout, item string) (h Hash) {
	switch {
	case layout == RedisBloom:
		h = sumRedisBloom(item)
	case useAssembly:
		h.A, h.B = sumTuned(item)
	default:
		// Of the library's sums, only Sum32 fails the pointer checks of -race.
		h.A, h.B = murmur3.Sum128(borrow(item))
	}
	return h
}

// prefetchStep is how many items are hashed between prefetches: few enough for
// the processor to have all their cache lines under way while it hashes the next.
const prefetchStep = 16

// SumRun hashes each item into run, and prefetches from l as [Layer.Prefetch] does.
func SumRun[T Item](l *Layer, items []T, run []Hash, everyProbe bool) {
	// The kernel prefetches each item's first probe as it hashes. If Prefetch is called below,
	// that would ask for each line twice, which is slower. A span of 0 then turns it off in effect.
	tuned := l.layout == Blocked && useAssembly
	prefetched, step, span := tuned && (!everyProbe || l.probes == 1 || !l.Large()), prefetchStep, uint64(0)
	if prefetched {
		step = RunLength
	}
	if prefetched && !l.listed() {
		span = l.span()
	}
	for len(items) > 0 {
		part := run[:min(len(items), step)]
		if tuned {
			sumRunTuned((*uint64)(l.address()), span, unsafe.Pointer(&items[0]), unsafe.Sizeof(items[0]), len(part), &part[0])
		} else {
			for i := range part {
				part[i] = Sum(l.layout, items[i])
			}
		}
		if !prefetched {
			l.Prefetch(part, All(len(part)), everyProbe)
		}
		items, run = items[len(part):], run[len(part):]
	}
}

// borrow views an item as bytes that escape analysis does not trace back to it.
//
// murmur3.Sum128 stores its argument in a digest on its own stack. The compiler takes
// that for an escape, and would move every caller's buffer to the heap, on every platform.
// No call may come between the conversions, since it could move the stack.
//
//go:nocheckptr
func borrow(item string) []byte {
	var data *byte
	*(*uintptr)(unsafe.Pointer(&data)) = uintptr(unsafe.Pointer(unsafe.StringData(item)))
	return unsafe.Slice(data, len(item))
}

// Text views an item as a string without a copy: a slice's header begins with a string's.
func Text[T Item](item T) string { return *(*string)(unsafe.Pointer(&item)) }
