package script

import (
	"strings"

	lua "github.com/yuin/gopher-lua"
)

func baseFunctions() map[string]lua.LGFunction {
	nextItem := goFunction(nextItem)
	return map[string]lua.LGFunction{
		"assert":         assert,
		"collectgarbage": collectGarbage,
		"error":          throwError,
		"gcinfo":         func(l *lua.LState) int { return result(l, lua.LNumber(machineOf(l).live>>10)) },
		"getmetatable":   getMetatable,
		"ipairs":         func(l *lua.LState) int { return result(l, nextItem, tableArgument(l, 1), integer(0)) },
		"load":           load,
		"loadstring":     loadString,
		"next":           next,
		"pairs":          func(l *lua.LState) int { return result(l, constants["@next"], tableArgument(l, 1), lua.LNil) },
		"pcall":          pcall,
		"rawequal":       func(l *lua.LState) int { return result(l, lua.LBool(anyArgument(l, 1) == anyArgument(l, 2))) },
		"rawget":         func(l *lua.LState) int { return result(l, rawGet(tableArgument(l, 1), anyArgument(l, 2))) },
		"rawset":         rawSet,
		"select":         selectValues,
		"setmetatable":   setMetatable,
		"tonumber":       toNumberFunction,
		"tostring":       toStringFunction,
		"type":           func(l *lua.LState) int { return result(l, lua.LString(anyArgument(l, 1).Type().String())) },
		"unpack":         unpack,
		"xpcall":         xpcall,
	}
}

func assert(l *lua.LState) int {
	if lua.LVIsFalse(anyArgument(l, 1)) {
		message := optionalString(l, 2, "assertion failed!")
		machineOf(l).charge(2 * len(message))
		raise(l, "%s", message)
	}
	return l.GetTop()
}

// collectGarbage collects nothing: the collector is the whole server's.
func collectGarbage(l *lua.LState) int {
	if optionalString(l, 1, "collect") == "count" {
		return result(l, lua.LNumber(machineOf(l).live)/1024)
	}
	return result(l, integer(0))
}

func throwError(l *lua.LState) int {
	value, level := l.Get(1), optionalInt(l, 2, 1)
	if text, ok := toText(value); ok && level > 0 {
		machineOf(l).charge(len(text))
		value = located(l, level, text)
	}
	l.Error(value, 0)
	return 0
}

func pcall(l *lua.LState) int {
	anyArgument(l, 1)
	failure := machineOf(l).protect(l)
	if failure == nil {
		l.Insert(lua.LTrue, 1)
		return l.GetTop()
	}
	// Redis throws a command's error as a table, and its pcall returns the text.
	if t, ok := failure.(*lua.LTable); ok && lua.LVCanConvToString(t.RawGetString("err")) {
		failure = t.RawGetString("err")
	}
	return result(l, lua.LFalse, failure)
}

// xpcall calls the handler after the stack has unwound. Without the debug library no script can tell.
func xpcall(l *lua.LState) int {
	m, handler := machineOf(l), anyArgument(l, 2)
	m.handlers = append(m.handlers, handler)
	defer func() { m.handlers = m.handlers[:len(m.handlers)-1] }()
	l.SetTop(1)
	failure := m.protect(l)
	if failure == nil {
		l.Insert(lua.LTrue, 1)
		return l.GetTop()
	}
	if result(l, handler, failure); m.protect(l) != nil {
		return result(l, lua.LFalse, lua.LString("error in error handling"))
	}
	return result(l, lua.LFalse, l.Get(1))
}

func getMetatable(l *lua.LState) int {
	switch v := anyArgument(l, 1).(type) {
	case lua.LString:
		return result(l, shownStringMetatable)
	case *lua.LTable:
		if shown := metamethod(v, "__metatable"); shown != lua.LNil {
			return result(l, shown)
		} else if metatable := metatableOf(v); metatable != nil {
			return result(l, metatable)
		}
	}
	return result(l, lua.LNil)
}

func setMetatable(l *lua.LState) int {
	t := tableArgument(l, 1)
	metatable, ok := l.Get(2).(*lua.LTable)
	if !ok && (l.GetTop() < 2 || l.Get(2) != lua.LNil) {
		badArgument(l, 2, "nil or table expected")
	}
	if checkWritable(l, t); metamethod(t, "__metatable") != lua.LNil {
		raise(l, "cannot change a protected metatable")
	}
	machineOf(l).setMetatable(t, metatable, isSparse(t))
	return result(l, t)
}

func rawSet(l *lua.LState) int {
	machineOf(l).rawSet(l, tableArgument(l, 1), anyArgument(l, 2), anyArgument(l, 3))
	return result(l, l.Get(1))
}

func next(l *lua.LState) int {
	key, value, ok := nextEntry(tableArgument(l, 1), l.Get(2))
	if !ok {
		l.Error(lua.LString("invalid key to 'next'"), 0)
	}
	if key == lua.LNil {
		return result(l, key)
	}
	return result(l, key, value)
}

// nextItem is the iterator of ipairs.
func nextItem(l *lua.LState) int {
	i := intArgument(l, 2) + 1
	if value := rawGetInt(tableArgument(l, 1), i); value != lua.LNil {
		return result(l, integer(i), value)
	}
	return 0
}

func selectValues(l *lua.LState) int {
	if text, ok := l.Get(1).(lua.LString); ok && strings.HasPrefix(string(text), "#") {
		return result(l, integer(l.GetTop()-1))
	}
	skipped := intArgument(l, 1)
	if skipped < 0 {
		skipped += l.GetTop()
	}
	if skipped < 1 {
		badArgument(l, 1, "index out of range")
	}
	return max(l.GetTop()-skipped, 0)
}

func unpack(l *lua.LState) int {
	t := tableArgument(l, 1)
	first, last := optionalInt(l, 2, 1), optionalInt(l, 3, length(t))
	if last-first >= maxResults {
		raise(l, "too many results to unpack")
	}
	for i := first; i <= last; i++ {
		l.Push(rawGetInt(t, i))
	}
	return max(last-first+1, 0)
}

func toNumberFunction(l *lua.LState) int {
	x, ok := 0.0, false
	switch base := optionalInt(l, 2, 10); {
	case base == 10:
		x, ok = toNumber(anyArgument(l, 1))
	case base < 2 || base > 36:
		badArgument(l, 2, "base out of range")
	default:
		x, ok = parseInBase(stringArgument(l, 1), base)
	}
	if !ok {
		return result(l, lua.LNil)
	}
	return result(l, lua.LNumber(x))
}

func toStringFunction(l *lua.LState) int {
	value := anyArgument(l, 1)
	if handler := metamethod(value, "__tostring"); handler != lua.LNil {
		return result(l, apply(l, handler, value))
	}
	return result(l, lua.LString(describe(value)))
}

func loadString(l *lua.LState) int {
	source := stringArgument(l, 1)
	return loadChunk(l, source, optionalString(l, 2, source))
}

func load(l *lua.LState) int {
	reader, name, b := functionArgument(l, 1), optionalString(l, 2, "=(load)"), machineOf(l).newBuilder()
	for piece := apply(l, reader); piece != lua.LNil && piece != lua.LString(""); piece = apply(l, reader) {
		if !lua.LVCanConvToString(piece) {
			raise(l, "reader function must return a string")
		}
		b.writeValue(piece)
	}
	l.Push(b.finish())
	return loadChunk(l, l.Get(-1).String(), name)
}

// loadChunk compiles source text, and never bytecode.
func loadChunk(l *lua.LState, source, name string) int {
	if len(source) > MaxSource {
		return result(l, lua.LNil, lua.LString(errTooLong.Error()))
	}
	m := machineOf(l)
	m.charge(int(compileCost(source)))
	function, size, err := compile(source, chunkName(name), true)
	if err != nil {
		return result(l, lua.LNil, lua.LString(err.Error()))
	}
	m.permanent += size
	return result(l, apply(l, function, &m.keys.table, &m.argv.table))
}

// chunkName returns what errors call a chunk.
func chunkName(name string) string {
	const longest = 43
	if strings.HasPrefix(name, "=") || strings.HasPrefix(name, "@") {
		return strings.Clone(clip(name[1:]))
	}
	line, _, _ := strings.Cut(name[:min(len(name), longest)], "\n")
	if line != name {
		line += "..."
	}
	return `[string "` + line + `"]`
}
