//go:build !amd64 || purego

package layer

// With useAVX2 false the portable kernel does all the work, and nothing calls these.
var useAVX2 = false

const noAssembly = "layer: no assembly kernel in this build"

func containsAVX2(*uint64, uint64, uint64, uint64, uint64) bool     { panic(noAssembly) }
func containsRunAVX2(*uint64, uint64, uint64, *Hash, uint64) uint64 { panic(noAssembly) }
func addRunAVX2(*uint64, uint64, uint64, *Hash, uint64) uint64      { panic(noAssembly) }
func prefetchBlocked(*uint64, uint64, uint64, *Hash, uint64)        { panic(noAssembly) }
func prefetchRedisBloom(*uint64, uint64, uint64, *Hash, uint64)     { panic(noAssembly) }
