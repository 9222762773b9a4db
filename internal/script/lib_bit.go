package script

import (
	"fmt"
	"math"
	"math/bits"

	lua "github.com/yuin/gopher-lua"
)

func bitFunctions() map[string]lua.LGFunction {
	return map[string]lua.LGFunction{
		"tobit":   func(l *lua.LState) int { return bitResult(l, bitArgument(l, 1)) },
		"bnot":    func(l *lua.LState) int { return bitResult(l, ^bitArgument(l, 1)) },
		"bswap":   func(l *lua.LState) int { return bitResult(l, bits.ReverseBytes32(bitArgument(l, 1))) },
		"band":    bitFold(func(a, b uint32) uint32 { return a & b }),
		"bor":     bitFold(func(a, b uint32) uint32 { return a | b }),
		"bxor":    bitFold(func(a, b uint32) uint32 { return a ^ b }),
		"lshift":  bitShift(func(x uint32, n int) uint32 { return x << n }),
		"rshift":  bitShift(func(x uint32, n int) uint32 { return x >> n }),
		"arshift": bitShift(func(x uint32, n int) uint32 { return uint32(int32(x) >> n) }),
		"rol":     bitShift(bits.RotateLeft32),
		"ror":     bitShift(func(x uint32, n int) uint32 { return bits.RotateLeft32(x, -n) }),
		"tohex":   bitToHex,
	}
}

// bitArgument rounds as LuaBitOp does, also beyond 2^51: the sum has the integer in its lowest bits.
func bitArgument(l *lua.LState, i int) uint32 {
	return uint32(math.Float64bits(numberArgument(l, i) + (1<<52 + 1<<51)))
}

func bitResult(l *lua.LState, x uint32) int { return result(l, integer(int(int32(x)))) }

func bitFold(combine func(a, b uint32) uint32) lua.LGFunction {
	return func(l *lua.LState) int {
		x := bitArgument(l, 1)
		for i := 2; i <= l.GetTop(); i++ {
			x = combine(x, bitArgument(l, i))
		}
		return bitResult(l, x)
	}
}

func bitShift(shift func(x uint32, n int) uint32) lua.LGFunction {
	return func(l *lua.LState) int { return bitResult(l, shift(bitArgument(l, 1), int(bitArgument(l, 2)%32))) }
}

func bitToHex(l *lua.LState) int {
	format, digits := "%08x", int64(8)
	if l.GetTop() > 1 {
		digits = int64(int32(bitArgument(l, 2)))
	}
	if digits < 0 {
		format, digits = "%08X", -digits
	}
	return result(l, lua.LString(fmt.Sprintf(format, bitArgument(l, 1))[8-min(digits, 8):]))
}
