//go:build !(amd64 || arm64) || purego

package layer

import "unsafe"

// With useAssembly false the portable kernel does all the work, and nothing calls these.
var useAssembly = false

const noAssembly = "layer: no assembly kernel in this build"

func sumTuned(string) (a, b uint64)                                    { panic(noAssembly) }
func sumRunTuned(*uint64, uint64, unsafe.Pointer, uintptr, int, *Hash) { panic(noAssembly) }
func containsItemTuned(*Layer, string) bool                            { panic(noAssembly) }
func containsTuned(*Layer, uint64, uint64) bool                        { panic(noAssembly) }
func containsRunTuned(*uint64, uint64, uint64, *Hash, uint64) uint64   { panic(noAssembly) }
func addRunTuned(*uint64, uint64, uint64, *Hash, uint64) uint64        { panic(noAssembly) }
func prefetchBlocked(*uint64, uint64, uint64, *Hash, uint64)           { panic(noAssembly) }
func prefetchRedisBloom(*uint64, uint64, uint64, *Hash, uint64)        { panic(noAssembly) }
