//go:build !purego

package layer

import (
	"unsafe"

	"github.com/spaolacci/murmur3"
)

// Every arm64 processor that Go runs on has NEON. Only probing and prefetching are in assembly.
var useAssembly = true

func sumTuned(item string) (a, b uint64) { return murmur3.Sum128(borrow(item)) }

// sumRunTuned hashes one or more strings or slices, whose headers lie stride bytes apart,
// and prefetches the first probe of each.
func sumRunTuned(bitmap *uint64, span uint64, items unsafe.Pointer, stride uintptr, count int, run *Hash) {
	hashes := unsafe.Slice(run, count)
	for i := range hashes {
		h := &hashes[i]
		h.A, h.B = sumTuned(*(*string)(unsafe.Add(items, uintptr(i)*stride)))
		prefetchBlocked(bitmap, span, 1, h, 1)
	}
}

func containsItemTuned(l *Layer, item string) bool { return l.Contains(sum(Blocked, item)) }

func containsTuned(l *Layer, a, b uint64) bool {
	return containsRunTuned(l.first, l.span(), uint64(l.probes), &Hash{a, b}, 1) != 0
}

//go:noescape
func containsRunTuned(bitmap *uint64, span, probes uint64, run *Hash, wanted uint64) uint64

//go:noescape
func addRunTuned(bitmap *uint64, span, probes uint64, run *Hash, wanted uint64) uint64

//go:noescape
func prefetchBlocked(bitmap *uint64, span, probes uint64, run *Hash, wanted uint64)

//go:noescape
func prefetchRedisBloom(bitmap *uint64, span, probes uint64, run *Hash, wanted uint64)
