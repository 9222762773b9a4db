package script

import (
	"fmt"
	"math"
	"strings"

	lua "github.com/yuin/gopher-lua"
)

func badArgument(l *lua.LState, i int, problem string) {
	name := "?"
	if frame, ok := l.GetStack(0); ok {
		if _, err := l.GetInfo("n", frame, lua.LNil); err == nil && frame.Name != "(anonymous)" {
			name = frame.Name[strings.LastIndexAny(frame.Name, "@.")+1:]
		}
	}
	raise(l, "bad argument #%d to '%s' (%s)", i, clip(name), problem)
}

func wrongType(l *lua.LState, i int, want string) {
	got := "no value"
	if i <= l.GetTop() {
		got = l.Get(i).Type().String()
	}
	badArgument(l, i, fmt.Sprintf("%s expected, got %s", want, got))
}

func anyArgument(l *lua.LState, i int) lua.LValue {
	if i > l.GetTop() {
		badArgument(l, i, "value expected")
	}
	return l.Get(i)
}

func numberArgument(l *lua.LState, i int) float64 {
	x, ok := toNumber(l.Get(i))
	if !ok {
		wrongType(l, i, "number")
	}
	return x
}

// intArgument keeps a number far enough from the ends of int that sums of a few do not overflow.
func intArgument(l *lua.LState, i int) int {
	const most = math.MaxInt / 8
	return int(max(min(truncate(numberArgument(l, i)), most), -most))
}

func optionalInt(l *lua.LState, i, otherwise int) int {
	if l.Get(i) == lua.LNil {
		return otherwise
	}
	return intArgument(l, i)
}

func stringArgument(l *lua.LState, i int) string {
	text, ok := toText(l.Get(i))
	if !ok {
		wrongType(l, i, "string")
	}
	return text
}

func optionalString(l *lua.LState, i int, otherwise string) string {
	if l.Get(i) == lua.LNil {
		return otherwise
	}
	return stringArgument(l, i)
}

func tableArgument(l *lua.LState, i int) *lua.LTable {
	t, ok := l.Get(i).(*lua.LTable)
	if !ok {
		wrongType(l, i, "table")
	}
	return t
}

func functionArgument(l *lua.LState, i int) *lua.LFunction {
	function, ok := l.Get(i).(*lua.LFunction)
	if !ok {
		wrongType(l, i, "function")
	}
	return function
}
