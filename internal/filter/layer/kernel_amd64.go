//go:build !purego

package layer

import (
	"unsafe"

	"golang.org/x/sys/cpu"
)

var useAssembly = cpu.X86.HasAVX2 && cpu.X86.HasBMI1 && cpu.X86.HasBMI2

// VBMI2 is not used. It leaves out the first processors with AVX-512, which lower their clock for it.
var useAVX512 = cpu.X86.HasAVX512DQ && cpu.X86.HasAVX512BW && cpu.X86.HasAVX512VL && cpu.X86.HasAVX512VBMI2

// lanes is how many items AVX-512 hashes at once.
const lanes = 8

// A tail tells the assembly how to gather the two words that follow an item's
// last whole block. Each is (low | high×factor) >> shift, where low and high are
// loads of four bytes. The second word's high load is the item's last four bytes.
//
//nolint:unused // The assembly reads it.
type tail struct {
	factors [2]uint64
	offsets [3]uint8
	shifts  [2]uint8
}

// tails has a row for each length from 4 to 31. A longer item is first cut to 16 to 31 bytes.
//
//nolint:unused // The assembly reads it.
var tails = func() (tails [32]tail) {
	for length := 4; length < len(tails); length++ {
		row := &tails[length]
		for i := range row.offsets {
			row.offsets[i] = uint8(min(length&16+4*i, length-4))
		}
		for word := range 2 {
			if size := min(max(length%16-8*word, 0), 8); size >= 4 {
				row.factors[word] = 1 << (8 * (size - 4))
			} else {
				row.shifts[word] = uint8(8 * (4 - size))
			}
		}
	}
	return tails
}()

//go:noescape
func sumTuned(item string) (a, b uint64)

// sumRunTuned hashes one or more strings or slices, whose headers lie stride bytes apart,
// and prefetches the first probe of each.
func sumRunTuned(bitmap *uint64, span uint64, items unsafe.Pointer, stride uintptr, count int, run *Hash) {
	if useAVX512 && count >= lanes {
		sumRunAVX512(bitmap, span, items, stride, count, run)
	} else {
		sumRunAVX2(bitmap, span, items, stride, count, run)
	}
}

//go:noescape
func sumRunAVX2(bitmap *uint64, span uint64, items unsafe.Pointer, stride uintptr, count int, run *Hash)

//go:noescape
func sumRunAVX512(bitmap *uint64, span uint64, items unsafe.Pointer, stride uintptr, count int, run *Hash)

//go:noescape
func containsItemTuned(l *Layer, item string) bool

//go:noescape
func containsTuned(l *Layer, a, b uint64) bool

//go:noescape
func containsRunTuned(bitmap *uint64, span, probes uint64, run *Hash, wanted uint64) uint64

//go:noescape
func addRunTuned(bitmap *uint64, span, probes uint64, run *Hash, wanted uint64) uint64

//go:noescape
func prefetchBlocked(bitmap *uint64, span, probes uint64, run *Hash, wanted uint64)

//go:noescape
func prefetchRedisBloom(bitmap *uint64, span, probes uint64, run *Hash, wanted uint64)
