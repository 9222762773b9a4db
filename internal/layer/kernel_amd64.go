//go:build !purego

package layer

import "golang.org/x/sys/cpu"

var useAVX2 = cpu.X86.HasAVX2 && cpu.X86.HasBMI1 && cpu.X86.HasBMI2

//go:noescape
func containsAVX2(bitmap *uint64, span, probes, a, b uint64) bool

//go:noescape
func containsRunAVX2(bitmap *uint64, span, probes uint64, run *Hash, wanted uint64) uint64

//go:noescape
func addRunAVX2(bitmap *uint64, span, probes uint64, run *Hash, wanted uint64) uint64

//go:noescape
func prefetchBlocked(bitmap *uint64, span, probes uint64, run *Hash, wanted uint64)

//go:noescape
func prefetchRedisBloom(bitmap *uint64, span, probes uint64, run *Hash, wanted uint64)
