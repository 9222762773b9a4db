package script

import (
	"math"
	"slices"
	"strconv"
	"strings"

	lua "github.com/yuin/gopher-lua"

	"github.com/bloomd-io/bloomd/internal/resp"
)

// maxReplyDepth ends a table that holds itself.
const maxReplyDepth = 1000

// readReply converts the first reply in data, which the server wrote and so is well formed.
func (m *machine) readReply(data string) (value lua.LValue, rest string) {
	line, rest, _ := strings.Cut(data[1:], "\r\n")
	n, _ := strconv.ParseInt(line, 10, 64) // where the kind has a number
	m.hold(2 * valueSize)
	text := func(text string) lua.LValue {
		m.hold(len(text))
		return lua.LString(strings.Clone(text))
	}
	record := func(name string, value lua.LValue) *lua.LTable {
		m.hold(tableSize + hashSize)
		return newRecord(name, value)
	}
	switch kind := data[0]; {
	case kind == ':' && n == int64(int(n)):
		return integer(int(n)), rest
	case kind == ':':
		return lua.LNumber(n), rest
	case kind == '#':
		return lua.LBool(line == "t"), rest
	case kind == '_':
		return lua.LNil, rest
	case kind == '+':
		return record("ok", text(line)), rest
	case kind == '-':
		return record("err", text(errorReply(line).RawGetString("err").String())), rest
	case kind == ',':
		x, _ := parseNumber(line)
		return record("double", lua.LNumber(x)), rest
	case n < 0:
		return lua.LFalse, rest
	case kind == '$':
		return text(rest[:n]), rest[n+2:]
	case kind == '=':
		verbatim := record("string", text(rest[len("txt:"):n]))
		setEntry(verbatim, lua.LString("format"), text(rest[:len("txt")]))
		return record("verbatim_string", verbatim), rest[n+2:]
	case kind == '%':
		value, rest = m.readEntries(rest, int(n), true)
		return record("map", value), rest
	case kind == '~':
		value, rest = m.readEntries(rest, int(n), false)
		return record("set", value), rest
	default:
		m.hold(tableSize + valueSize*int(n))
		items := make([]lua.LValue, n)
		for i := range items {
			items[i], rest = m.readReply(rest)
		}
		return newList(items), rest
	}
}

func (m *machine) readEntries(data string, n int, withValues bool) (_ lua.LValue, rest string) {
	m.hold(tableSize + hashSize + n*entrySize)
	t := newTable()
	for range n {
		var key lua.LValue
		var value lua.LValue = lua.LTrue
		if key, data = m.readReply(data); withValues {
			value, data = m.readReply(data)
		}
		m.rawSet(m.states[m.depth-1], t, key, value)
	}
	return t, data
}

// reserve makes room for one reply with so many bytes of text.
func (m *machine) reserve(bytes int) *resp.Writer {
	const framing = 32
	m.hold(2 * (bytes + framing/4)) // the buffer is copied as it grows
	m.reply.Buffer = slices.Grow(m.reply.Buffer, bytes+framing)
	return m.reply
}

// writeReply converts what a script has returned.
func (m *machine) writeReply(value lua.LValue, depth int) {
	switch v := value.(type) {
	case lua.LString:
		m.reserve(len(v)).String(string(v))
	case lua.LNumber:
		m.reserve(0).Int(truncate(float64(v)))
	case lua.LBool:
		if w := m.reserve(0); m.resp3 {
			w.Bools([]bool{bool(v)})
		} else if v {
			w.Int(1)
		} else {
			w.Null()
		}
	case *lua.LTable:
		if depth >= maxReplyDepth {
			m.end(resp.Errorf("the script's reply is nested more than %d deep", maxReplyDepth))
		}
		if *tableKeys.of(v) == nil || !m.writeRecord(v, depth) {
			m.writeList(v, depth)
		}
	default:
		m.reserve(0).Null()
	}
}

// writeList writes the items up to the first nil.
func (m *machine) writeList(t *lua.LTable, depth int) {
	items := *tableArray.of(t)
	if end := slices.Index(items, lua.LNil); end >= 0 {
		items = items[:end]
	}
	m.reserve(0).Array(len(items))
	for _, item := range items {
		m.writeReply(item, depth+1)
	}
}

// writeRecord writes a table that stands for another type of reply, if it is one.
func (m *machine) writeRecord(t *lua.LTable, depth int) bool {
	var format, text lua.LValue
	if verbatim, ok := t.RawGetString("verbatim_string").(*lua.LTable); ok {
		format, text = verbatim.RawGetString("format"), verbatim.RawGetString("string")
	}
	_, hasFormat := format.(lua.LString)
	if message, ok := t.RawGetString("err").(lua.LString); ok {
		m.reserve(3 * len(message)).Error(resp.Error(cString(string(message))))
	} else if status, ok := t.RawGetString("ok").(lua.LString); ok {
		m.reserve(len(status)).Status(cString(string(status)))
	} else if x, ok := t.RawGetString("double").(lua.LNumber); ok {
		m.writeScalar(',', formatDouble(float64(x)))
	} else if digits, ok := t.RawGetString("big_number").(lua.LString); ok {
		m.writeScalar('(', string(digits))
	} else if text, ok := text.(lua.LString); ok && hasFormat {
		m.writeVerbatim(format.String(), string(text))
	} else if pairs, ok := t.RawGetString("map").(*lua.LTable); ok {
		m.writeEntries(pairs, true, depth)
	} else if members, ok := t.RawGetString("set").(*lua.LTable); ok {
		m.writeEntries(members, false, depth)
	} else {
		return false
	}
	return true
}

func formatDouble(x float64) string {
	if math.IsNaN(x) {
		return "nan"
	} else if x == 0 && math.Signbit(x) {
		return "-0"
	}
	return string(appendArgument(nil, x))
}

// writeScalar writes one line of a type that only RESP3 has.
func (m *machine) writeScalar(kind byte, text string) {
	w := m.reserve(2 * len(text))
	text = strings.ReplaceAll(strings.ReplaceAll(text, "\r", " "), "\n", " ")
	if start := len(w.Buffer); w.RESP3 {
		w.Status(text)
		w.Buffer[start] = kind
	} else {
		w.String(text)
	}
}

func (m *machine) writeVerbatim(format, text string) {
	w := m.reserve(2 * len(text))
	if w.Text(text); w.RESP3 {
		tag := w.Buffer[len(w.Buffer)-len("txt:\r\n")-len(text):][:len("txt")]
		copy(tag[copy(tag, cString(format)):], "   ")
	}
}

func (m *machine) writeEntries(t *lua.LTable, withValues bool, depth int) {
	count := 0
	for range entries(t) {
		count++
	}
	if withValues {
		m.reserve(0).Map(count)
	} else {
		m.reserve(0).Set(count)
	}
	for key, value := range entries(t) {
		if m.writeReply(key, depth+1); withValues {
			m.writeReply(value, depth+1)
		}
	}
}
