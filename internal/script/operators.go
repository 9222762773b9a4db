package script

import (
	"math"

	lua "github.com/yuin/gopher-lua"
)

// operators are what the rewrite calls.
func operators() map[string]lua.LGFunction {
	return map[string]lua.LGFunction{
		"+":     arithmetic("__add", func(a, b float64) float64 { return a + b }),
		"-":     arithmetic("__sub", func(a, b float64) float64 { return a - b }),
		"*":     arithmetic("__mul", func(a, b float64) float64 { return a * b }),
		"/":     arithmetic("__div", func(a, b float64) float64 { return a / b }),
		"^":     arithmetic("__pow", pow),
		"%":     arithmetic("__mod", func(a, b float64) float64 { return a - float64(math.Floor(a/b)*b) }), // rounded twice, as in Lua
		"__unm": negate,
		"..":    concatenate,
		"#":     lengthOperator,

		"store":       store,
		"indexSparse": indexSparse,
		"construct":   construct,
		"pack":        pack,
		"loopNumber":  loopNumber,
		"globals":     globalTable,
		"storeGlobal": func(l *lua.LState) int {
			checkWritable(l, globals)
			return 0
		},
		"missingGlobal": func(l *lua.LState) int {
			raise(l, "Script attempted to access nonexistent global variable '%s'", clip(l.Get(1).String()))
			return 0
		},
	}
}

func arithmetic(event string, operate func(a, b float64) float64) lua.LGFunction {
	return func(l *lua.LState) int {
		left, right := l.Get(1), l.Get(2)
		a, leftIsNumber := toNumber(left)
		b, rightIsNumber := toNumber(right)
		if leftIsNumber && rightIsNumber {
			return result(l, lua.LNumber(operate(a, b)))
		}
		return result(l, applyOperator(l, event, "perform arithmetic on", left, right, leftIsNumber))
	}
}

func negate(l *lua.LState) int {
	if x, ok := toNumber(l.Get(1)); ok {
		return result(l, lua.LNumber(-x))
	}
	return result(l, applyOperator(l, "__unm", "perform arithmetic on", l.Get(1), l.Get(1), false))
}

// applyOperator calls the handler of either operand, or else blames the one that does not fit.
func applyOperator(l *lua.LState, event, action string, left, right lua.LValue, leftFits bool) lua.LValue {
	handler := metamethod(left, event)
	if handler == lua.LNil {
		handler = metamethod(right, event)
	}
	if handler == lua.LNil {
		if leftFits {
			left = right
		}
		raise(l, "attempt to %s a %s value", action, left.Type())
	}
	return apply(l, handler, left, right)
}

// concatenate joins its arguments, from the right as Lua does.
func concatenate(l *lua.LState) int {
	for last := l.GetTop(); last > 1; last = l.GetTop() {
		first, size := last+1, 0
		for ; first > 1 && lua.LVCanConvToString(l.Get(first-1)); first-- {
			if text, ok := l.Get(first - 1).(lua.LString); ok {
				size += len(text)
			} else {
				size += longestNumber
			}
		}
		if first >= last {
			first = last - 1
			l.Replace(first, applyOperator(l, "__concat", "concatenate", l.Get(first), l.Get(last), lua.LVCanConvToString(l.Get(first))))
		} else {
			b := machineOf(l).newBuilder()
			b.grow(size)
			for i := first; i <= last; i++ {
				b.writeValue(l.Get(i))
			}
			l.Replace(first, b.finish())
		}
		l.SetTop(first)
	}
	return 1
}

func lengthOperator(l *lua.LState) int {
	switch v := l.Get(1).(type) {
	case lua.LString:
		return result(l, integer(len(v)))
	case *lua.LTable:
		return result(l, integer(length(v)))
	default:
		raise(l, "attempt to get length of a %s value", v.Type())
		return 0
	}
}

func loopNumber(l *lua.LState) int {
	if l.Get(1).Type() != lua.LTNumber {
		x, ok := toNumber(l.Get(1))
		if !ok {
			raise(l, "'for' %s must be a number", l.Get(2))
		}
		l.Replace(1, lua.LNumber(x))
	}
	l.SetTop(1)
	return 1
}

// The metatables of all values but tables. With them the interpreter, which would read "010" as 8, leaves
// the operands that are not numbers to us. Scripts cannot reach them.
var scalarMetatable, stringMetatable *lua.LTable

// shownStringMetatable is what getmetatable returns for a string.
var shownStringMetatable *lua.LTable

func newBuiltinMetatable(index lua.LValue) *lua.LTable {
	t := newRecord("__index", index)
	t.RawSetString("__add", constants[operatorPrefix+"+"])
	t.RawSetString("__sub", constants[operatorPrefix+"-"])
	t.RawSetString("__unm", constants[operatorPrefix+"__unm"])
	t.RawSetString("__call", refusal("call"))
	return t
}

func refusal(action string) *lua.LFunction {
	return goFunction(func(l *lua.LState) int {
		raise(l, "attempt to %s a %s value", action, l.Get(1).Type())
		return 0
	})
}

func setBuiltinMetatables(l *lua.LState) {
	l.SetMetatable(lua.LString(""), stringMetatable)
	for _, value := range []lua.LValue{lua.LNil, lua.LTrue, lua.LNumber(0), new(lua.LFunction)} {
		l.SetMetatable(value, scalarMetatable)
	}
}
