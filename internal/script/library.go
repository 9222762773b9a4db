package script

import (
	"maps"
	"math"
	"slices"

	lua "github.com/yuin/gopher-lua"
)

// operatorPrefix keeps the names of operators apart from those of globals.
const operatorPrefix = "@@"

var (
	// constants are what [link] puts in place of names such as "@tostring" and "@redis.call". All runs share them.
	constants = map[string]lua.LValue{"@nil": lua.LNil, "@true": lua.LTrue, "@false": lua.LFalse, "@-0": lua.LNumber(math.Copysign(0, -1))}
	// globals is _G without KEYS, ARGV and itself.
	globals *lua.LTable
)

// This is in init to avoid an initialization cycle: the libraries hold loadstring, which compiles, which reads the libraries.
func init() {
	for name, operator := range operators() {
		constants[operatorPrefix+name] = goFunction(operator)
	}
	globals = newLibrary("@", baseFunctions(), map[string]lua.LValue{
		"_VERSION": lua.LString(lua.LuaVersion),
		"string":   newLibrary("@string.", stringFunctions(), nil),
		"table":    newLibrary("@table.", tableFunctions(), nil),
		"math":     newLibrary("@math.", mathFunctions(), map[string]lua.LValue{"pi": lua.LNumber(math.Pi), "huge": lua.LNumber(math.Inf(1))}),
		"bit":      newLibrary("@bit.", bitFunctions(), nil),
		"cjson":    newLibrary("@cjson.", map[string]lua.LGFunction{"encode": encodeJSON, "decode": decodeJSON}, map[string]lua.LValue{"null": jsonNull}),
		"redis":    newLibrary("@redis.", redisFunctions(), redisValues()),
	})
	plainProxy = newProxy(nil)
	scalarMetatable, stringMetatable = newBuiltinMetatable(refusal("index")), newBuiltinMetatable(constants["@string"])
	shownStringMetatable = newRecord("__index", constants["@string"])
	shownStringMetatable.Metatable = readOnlyMark
	jsonNull.Metatable = scalarMetatable
}

func newLibrary(prefix string, functions map[string]lua.LGFunction, values map[string]lua.LValue) *lua.LTable {
	members := map[string]lua.LValue{}
	maps.Copy(members, values)
	for name, function := range functions {
		members[name] = goFunction(function)
	}
	library := &lua.LTable{Metatable: readOnlyMark}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		constants[prefix+name] = members[name]
		library.RawSetString(name, members[name])
	}
	return library
}

func goFunction(function lua.LGFunction) *lua.LFunction {
	return &lua.LFunction{IsG: true, GFunction: function}
}

// globalTable returns _G.
func globalTable(l *lua.LState) int {
	m := machineOf(l)
	if m.globals == nil {
		m.globals = &lua.LTable{Metatable: readOnlyMark}
		for name, value := range entries(globals) {
			m.globals.RawSet(name, value)
		}
		m.globals.RawSetString("KEYS", &m.keys.table)
		m.globals.RawSetString("ARGV", &m.argv.table)
		m.globals.RawSetString("_G", m.globals)
	}
	return result(l, m.globals)
}

func result(l *lua.LState, values ...lua.LValue) int {
	for _, value := range values {
		l.Push(value)
	}
	return len(values)
}

// apply calls a function for one value.
func apply(l *lua.LState, function lua.LValue, args ...lua.LValue) lua.LValue {
	machineOf(l).charge(0) // a Go function runs no Lua instruction, so nothing else would check the limits
	l.Push(function)
	l.Call(result(l, args...), 1)
	value := l.Get(-1)
	l.Pop(1)
	return value
}

// smallIntegers spare an allocation.
var smallIntegers = func() (values [1024]lua.LValue) {
	for i := range values {
		values[i] = lua.LNumber(i)
	}
	return values
}()

func integer(n int) lua.LValue {
	if n >= 0 && n < len(smallIntegers) {
		return smallIntegers[n]
	}
	return lua.LNumber(n)
}

func toNumber(value lua.LValue) (float64, bool) {
	switch v := value.(type) {
	case lua.LNumber:
		return float64(v), true
	case lua.LString:
		return parseNumber(string(v))
	}
	return 0, false
}

// toText converts a string or a number.
func toText(value lua.LValue) (string, bool) {
	switch v := value.(type) {
	case lua.LString:
		return string(v), true
	case lua.LNumber:
		return string(appendNumber(make([]byte, 0, longestNumber), float64(v))), true
	}
	return "", false
}

// describe is tostring without metamethods.
func describe(value lua.LValue) string {
	if text, ok := toText(value); ok {
		return text
	}
	if value == jsonNull {
		return "userdata: (nil)"
	}
	return value.String()
}
