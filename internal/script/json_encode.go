package script

import (
	"fmt"
	"math"
	"strings"

	lua "github.com/yuin/gopher-lua"
)

// maxJSONDepth is cjson's default.
const maxJSONDepth = 1000

// The characters that JSON writes with a backslash, and the letter of each.
const escapedCharacters, escapeLetters = "\"\\/\b\f\n\r\t", `"\/bfnrt`

var jsonNull = new(lua.LUserData)

// A jsonEncoder writes what cjson does. encoding/json would differ in numbers, escapes and bytes that are not UTF-8.
type jsonEncoder struct {
	builder
	l *lua.LState
}

func encodeJSON(l *lua.LState) int {
	if l.GetTop() != 1 {
		badArgument(l, 1, "expected 1 argument")
	}
	e := jsonEncoder{machineOf(l).newBuilder(), l}
	e.value(l.Get(1), 1)
	return result(l, e.finish())
}

func (e *jsonEncoder) value(value lua.LValue, depth int) {
	switch v := value.(type) {
	case lua.LString:
		e.text(string(v))
	case lua.LNumber:
		if !isFinite(float64(v)) {
			raise(e.l, "Cannot serialise number: must not be NaN or Inf")
		}
		e.writeValue(v)
	case lua.LBool:
		e.write(v.String())
	case *lua.LTable:
		if e.m.charge(0); depth > maxJSONDepth {
			raise(e.l, "Cannot serialise, excessive nesting (%d)", depth)
		}
		if n := e.arrayLength(v); n > 0 {
			e.array(v, n, depth+1)
		} else {
			e.object(v, depth+1)
		}
	case *lua.LFunction:
		raise(e.l, "Cannot serialise function: type not supported")
	default:
		e.write("null")
	}
}

// arrayLength returns 0 unless all keys are indexes.
func (e *jsonEncoder) arrayLength(t *lua.LTable) int {
	greatest, count := 0.0, 0.0
	for key := range entries(t) {
		n, ok := key.(lua.LNumber)
		if !ok || n < 1 || float64(n) != math.Floor(float64(n)) {
			return 0
		}
		greatest, count = max(greatest, float64(n)), count+1
	}
	if greatest > 2*count && greatest > 10 {
		raise(e.l, "Cannot serialise table: excessively sparse array")
	}
	return int(greatest)
}

func (e *jsonEncoder) array(t *lua.LTable, n, depth int) {
	e.writeByte('[')
	for i := 1; i <= n; i++ {
		if e.value(rawGetInt(t, i), depth); i < n {
			e.writeByte(',')
		}
	}
	e.writeByte(']')
}

func (e *jsonEncoder) object(t *lua.LTable, depth int) {
	e.writeByte('{')
	separator := ""
	for key, value := range entries(t) {
		e.write(separator)
		switch separator = ","; key.Type() {
		case lua.LTString:
			e.value(key, depth)
		case lua.LTNumber:
			e.writeByte('"')
			e.value(key, depth)
			e.writeByte('"')
		default:
			raise(e.l, "Cannot serialise %s: table key must be a number or string", key.Type())
		}
		e.writeByte(':')
		e.value(value, depth)
	}
	e.writeByte('}')
}

func (e *jsonEncoder) text(text string) {
	e.grow(len(text) + 2)
	e.writeByte('"')
	for _, char := range viewBytes(text) {
		if char >= ' ' && char != '"' && char != '\\' && char != '/' && char != 0x7f {
			e.writeByte(char)
		} else if i := strings.IndexByte(escapedCharacters, char); i >= 0 {
			e.writeByte('\\')
			e.writeByte(escapeLetters[i])
		} else {
			e.write(fmt.Sprintf(`\u%04x`, char))
		}
	}
	e.writeByte('"')
}
