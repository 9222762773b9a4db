//go:build !amd64 || purego

package layer

import "unsafe"

// With useAVX2 false the portable kernel does all the work, and nothing calls these.
var useAVX2 = false

const noAssembly = "layer: no assembly kernel in this build"

func sumAVX2(string) (a, b uint64)                                    { panic(noAssembly) }
func sumRunAVX2(*uint64, uint64, unsafe.Pointer, uintptr, int, *Hash) { panic(noAssembly) }
func containsItemAVX2(*Layer, string) bool                            { panic(noAssembly) }
func containsAVX2(*Layer, uint64, uint64) bool                        { panic(noAssembly) }
func containsRunAVX2(*uint64, uint64, uint64, *Hash, uint64) uint64   { panic(noAssembly) }
func addRunAVX2(*uint64, uint64, uint64, *Hash, uint64) uint64        { panic(noAssembly) }
func prefetchBlocked(*uint64, uint64, uint64, *Hash, uint64)          { panic(noAssembly) }
func prefetchRedisBloom(*uint64, uint64, uint64, *Hash, uint64)       { panic(noAssembly) }
