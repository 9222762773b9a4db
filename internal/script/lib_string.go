package script

import (
	"math"
	"slices"
	"strings"

	lua "github.com/yuin/gopher-lua"
)

func stringFunctions() map[string]lua.LGFunction {
	return map[string]lua.LGFunction{
		"byte":    stringByte,
		"char":    stringChar,
		"find":    stringFind,
		"format":  stringFormat,
		"gfind":   stringGMatch,
		"gmatch":  stringGMatch,
		"gsub":    stringGSub,
		"len":     func(l *lua.LState) int { return result(l, integer(len(stringArgument(l, 1)))) },
		"lower":   editBytes(eachByte(toLower)),
		"match":   stringMatch,
		"rep":     stringRep,
		"reverse": editBytes(slices.Reverse[[]byte]),
		"sub":     stringSub,
		"upper":   editBytes(eachByte(toUpper)),
	}
}

func toLower(char byte) byte {
	if char-'A' < 26 {
		return char + ('a' - 'A')
	}
	return char
}

func toUpper(char byte) byte {
	if char-'a' < 26 {
		return char - ('a' - 'A')
	}
	return char
}

func eachByte(convert func(byte) byte) func([]byte) {
	return func(data []byte) {
		for i, char := range data {
			data[i] = convert(char)
		}
	}
}

func editBytes(edit func([]byte)) lua.LGFunction {
	return func(l *lua.LState) int {
		b := machineOf(l).newBuilder()
		b.write(stringArgument(l, 1))
		edit(b.bytes)
		return result(l, b.finish())
	}
}

// absolute turns a position from the end of text into one from its start. Both count from 1.
func absolute(position int, text string) int {
	if position < 0 {
		return max(position+len(text)+1, 0)
	}
	return position
}

func substring(text string, first, last int) string {
	first, last = max(absolute(first, text), 1), min(absolute(last, text), len(text))
	if first > last {
		return ""
	}
	return text[first-1 : last]
}

func stringSub(l *lua.LState) int {
	return result(l, machineOf(l).copyOf(substring(stringArgument(l, 1), intArgument(l, 2), optionalInt(l, 3, -1))))
}

func stringByte(l *lua.LState) int {
	text, first := stringArgument(l, 1), optionalInt(l, 2, 1)
	if text = substring(text, first, optionalInt(l, 3, first)); len(text) > maxResults {
		raise(l, "stack overflow (string slice too long)")
	}
	for i := range len(text) {
		l.Push(integer(int(text[i])))
	}
	return len(text)
}

func stringChar(l *lua.LState) int {
	b := machineOf(l).newBuilder()
	for i := 1; i <= l.GetTop(); i++ {
		code := intArgument(l, i)
		if code < 0 || code > math.MaxUint8 {
			badArgument(l, i, "invalid value")
		}
		b.writeByte(byte(code))
	}
	return result(l, b.finish())
}

func stringRep(l *lua.LState) int {
	text, count := stringArgument(l, 1), max(intArgument(l, 2), 0)
	machineOf(l).charge(int(min(float64(len(text))*float64(count), math.MaxInt/2)))
	return result(l, lua.LString(strings.Repeat(text, count)))
}

// searchArguments returns the text, the pattern and the offset of find or match.
func searchArguments(l *lua.LState) (text, pattern string, offset int) {
	text, pattern = stringArgument(l, 1), stringArgument(l, 2)
	return text, pattern, min(max(absolute(optionalInt(l, 3, 1), text)-1, 0), len(text))
}

func stringFind(l *lua.LState) int {
	text, pattern, offset := searchArguments(l)
	if lua.LVAsBool(l.Get(4)) || !strings.ContainsAny(cString(pattern), "^$*+?.([%-") {
		if i := machineOf(l).index(text[offset:], pattern); i >= 0 {
			return result(l, integer(offset+i+1), integer(offset+i+len(pattern)))
		}
	} else if p := newMatcher(l, text, pattern, true); p.search(offset) {
		return result(l, integer(p.start+1), integer(p.end)) + p.pushCaptures(p.open)
	}
	return result(l, lua.LNil)
}

// index is strings.Index with checks of the time limit, since a long pattern can make the search quadratic.
func (m *machine) index(text, pattern string) int {
	const short = 32
	head := pattern[:min(len(pattern), short)]
	for offset := 0; ; offset++ {
		i := strings.Index(text[offset:], head)
		if i < 0 {
			return -1
		}
		if offset += i; strings.HasPrefix(text[offset:], pattern) {
			return offset
		}
		m.charge(0)
	}
}

func stringMatch(l *lua.LState) int {
	text, pattern, offset := searchArguments(l)
	if p := newMatcher(l, text, pattern, true); p.search(offset) {
		return p.pushCaptures(max(p.open, 1))
	}
	return result(l, lua.LNil)
}

// stringGMatch keeps the iterator's strings in upvalues, where they are measured.
func stringGMatch(l *lua.LState) int {
	offset := 0
	machineOf(l).charge(functionSize + 2*upvalueSize)
	return result(l, l.NewClosure(func(l *lua.LState) int {
		p := newMatcher(l, l.Get(lua.UpvalueIndex(1)).String(), l.Get(lua.UpvalueIndex(2)).String(), false)
		if !p.search(offset) {
			return 0
		}
		offset = max(p.end, p.start+1)
		return p.pushCaptures(max(p.open, 1))
	}, lua.LString(stringArgument(l, 1)), lua.LString(stringArgument(l, 2))))
}

func stringGSub(l *lua.LState) int {
	p := newMatcher(l, stringArgument(l, 1), stringArgument(l, 2), true)
	replacement, most := l.Get(3), optionalInt(l, 4, math.MaxInt)
	if text, ok := toText(replacement); ok {
		replacement = lua.LString(text)
	} else if kind := replacement.Type(); kind != lua.LTFunction && kind != lua.LTTable {
		badArgument(l, 3, "string/function/table expected")
	}
	b, count, copied := p.m.newBuilder(), 0, 0
	for offset := 0; count < most && (count == 0 || !p.anchored) && p.search(offset); count++ {
		b.write(p.text[copied:p.start])
		p.replace(&b, replacement)
		copied, offset = p.end, max(p.end, p.start+1)
	}
	b.write(p.text[copied:])
	return result(l, b.finish(), integer(count))
}

// replace writes what gsub puts in place of the match.
func (p *matcher) replace(b *builder, replacement lua.LValue) {
	switch r := replacement.(type) {
	case lua.LString:
		p.expand(b, string(r))
		return
	case *lua.LTable:
		p.l.Push(p.l.GetTable(r, p.capture(0)))
	default:
		p.l.Push(r)
		p.l.Call(p.pushCaptures(max(p.open, 1)), 1)
	}
	switch value := p.l.Get(-1); {
	case lua.LVIsFalse(value):
		b.write(p.text[p.start:p.end])
	case lua.LVCanConvToString(value):
		b.writeValue(value)
	default:
		raise(p.l, "invalid replacement value (a %s)", value.Type())
	}
	p.l.Pop(1)
}

func (p *matcher) expand(b *builder, template string) {
	for ; ; p.m.charge(0) {
		literal, rest, found := strings.Cut(template, "%")
		switch b.write(literal); {
		case !found:
			return
		case rest == "":
			b.writeByte(0)
			return
		case rest[0] == '0':
			b.write(p.text[p.start:p.end])
		case isDigit(rest[0]):
			b.writeValue(p.capture(int(rest[0] - '1')))
		default:
			b.writeByte(rest[0])
		}
		template = rest[1:]
	}
}
