package script

import (
	"math"
	"math/rand/v2"

	lua "github.com/yuin/gopher-lua"
)

func mathFunctions() map[string]lua.LGFunction {
	const radiansPerDegree = float64(math.Pi) / 180
	functions := map[string]lua.LGFunction{
		"max":        extreme(func(a, b float64) bool { return a > b }),
		"min":        extreme(func(a, b float64) bool { return a < b }),
		"random":     random,
		"randomseed": randomSeed,
		"modf": func(l *lua.LState) int {
			x := numberArgument(l, 1)
			whole, fraction := math.Modf(x)
			if math.IsInf(x, 0) {
				fraction = math.Copysign(0, x)
			}
			return result(l, lua.LNumber(whole), lua.LNumber(fraction))
		},
		"frexp": func(l *lua.LState) int {
			fraction, exponent := math.Frexp(numberArgument(l, 1))
			return result(l, lua.LNumber(fraction), lua.LNumber(exponent))
		},
		"ldexp": func(l *lua.LState) int {
			return result(l, lua.LNumber(math.Ldexp(numberArgument(l, 1), intArgument(l, 2))))
		},
	}
	for name, f := range map[string]func(float64) float64{
		"abs": math.Abs, "ceil": math.Ceil, "floor": math.Floor, "sqrt": math.Sqrt,
		"exp": exp, "log": logarithm(exactly(1)), "log10": logarithm(log10E),
		"sin": math.Sin, "cos": math.Cos, "tan": math.Tan, "asin": math.Asin, "acos": math.Acos, "atan": math.Atan,
		"sinh": math.Sinh, "cosh": math.Cosh, "tanh": math.Tanh,
		"deg": func(x float64) float64 { return x / radiansPerDegree },
		"rad": func(x float64) float64 { return x * radiansPerDegree },
	} {
		functions[name] = func(l *lua.LState) int { return result(l, lua.LNumber(f(numberArgument(l, 1)))) }
	}
	for name, f := range map[string]func(a, b float64) float64{"atan2": math.Atan2, "fmod": math.Mod, "mod": math.Mod, "pow": pow} {
		functions[name] = func(l *lua.LState) int { return result(l, lua.LNumber(f(numberArgument(l, 1), numberArgument(l, 2)))) }
	}
	return functions
}

func extreme(beats func(a, b float64) bool) lua.LGFunction {
	return func(l *lua.LState) int {
		best := numberArgument(l, 1)
		for i := 2; i <= l.GetTop(); i++ {
			if x := numberArgument(l, i); beats(x, best) {
				best = x
			}
		}
		return result(l, lua.LNumber(best))
	}
}

// rand48 is POSIX's generator, so that a seed gives the numbers that it gives in Redis.
type rand48 struct {
	state  uint64
	seeded bool
}

func (r *rand48) seed(seed uint32) { *r = rand48{uint64(seed)<<16 | 0x330e, true} }

func (r *rand48) fraction() float64 {
	if !r.seeded {
		r.seed(rand.Uint32())
	}
	r.state = (r.state*0x5deece66d + 0xb) % (1 << 48)
	return float64(r.state>>17%math.MaxInt32) / math.MaxInt32
}

func randomSeed(l *lua.LState) int {
	machineOf(l).random.seed(uint32(truncate(numberArgument(l, 1))))
	return 0
}

func random(l *lua.LState) int {
	fraction, least := machineOf(l).random.fraction(), 1
	switch l.GetTop() {
	case 0:
		return result(l, lua.LNumber(fraction))
	case 1:
	case 2:
		least = intArgument(l, 1)
	default:
		raise(l, "wrong number of arguments")
	}
	greatest := intArgument(l, l.GetTop())
	if greatest < least {
		badArgument(l, l.GetTop(), "interval is empty")
	}
	return result(l, lua.LNumber(math.Floor(fraction*float64(greatest-least+1))+float64(least)))
}
