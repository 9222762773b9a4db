package script

import (
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	lua "github.com/yuin/gopher-lua"
)

// A jsonDecoder reads what cjson does, which includes any bytes in a string and any number that C reads.
type jsonDecoder struct {
	l    *lua.LState
	m    *machine
	text string
	next int

	token string // the last one read, by cjson's name for it, or what is wrong with it
	start int
	value lua.LValue // if it is one
}

func decodeJSON(l *lua.LState) int {
	if l.GetTop() != 1 {
		badArgument(l, 1, "expected 1 argument")
	}
	d := jsonDecoder{l: l, m: machineOf(l), text: stringArgument(l, 1)}
	if len(d.text) >= 2 && (d.text[0] == 0 || d.text[1] == 0) {
		raise(l, "JSON parser does not support UTF-16 or UTF-32")
	}
	defer d.m.release(d.m.held)
	d.scan()
	value := d.parse(1)
	d.scan()
	d.expect("T_END", "the end")
	return result(l, value)
}

func (d *jsonDecoder) expect(token, description string) {
	if d.token != token {
		raise(d.l, "Expected %s but found %s at character %d", description, d.token, d.start+1)
	}
}

// parse returns the value that begins with the last token.
func (d *jsonDecoder) parse(depth int) lua.LValue {
	if d.m.hold(2 * valueSize); d.value != nil {
		return d.value
	}
	closer, description := "T_ARR_END", "comma or array end"
	if d.token == "T_OBJ_BEGIN" {
		closer, description = "T_OBJ_END", "comma or object end"
	} else {
		d.expect("T_ARR_BEGIN", "value")
	}
	if depth > maxJSONDepth {
		raise(d.l, "Found too many nested data structures (%d) at character %d", depth, d.next)
	}
	d.m.hold(tableSize)
	t := newTable()
	if d.scan(); d.token == closer {
		return t
	}
	for {
		if closer == "T_OBJ_END" {
			d.parseMember(t, depth+1)
		} else {
			*tableArray.of(t) = append(*tableArray.of(t), d.parse(depth+1))
		}
		if d.scan(); d.token == closer {
			return t
		}
		d.expect("T_COMMA", description)
		d.scan()
	}
}

func (d *jsonDecoder) parseMember(t *lua.LTable, depth int) {
	d.expect("T_STRING", "object key string")
	key := d.value
	d.scan()
	d.expect("T_COLON", "colon")
	d.scan()
	d.m.hold(entryCost(t))
	setEntry(t, key, d.parse(depth))
}

func (d *jsonDecoder) scan() {
	const punctuation = "{}[]:,\x00"
	names := [...]string{"T_OBJ_BEGIN", "T_OBJ_END", "T_ARR_BEGIN", "T_ARR_END", "T_COLON", "T_COMMA", "T_END"}
	rest := strings.TrimLeft(d.text[d.next:], " \t\r\n")
	d.start, d.value = len(d.text)-len(rest), nil
	found := func(token string, size int, value lua.LValue) { d.token, d.next, d.value = token, d.start+size, value }
	switch {
	case rest == "":
		found("T_END", 0, nil)
	case strings.IndexByte(punctuation, rest[0]) >= 0:
		found(names[strings.IndexByte(punctuation, rest[0])], 1, nil)
	case rest[0] == '"':
		d.scanString()
	case strings.HasPrefix(rest, "true"):
		found("T_BOOLEAN", len("true"), lua.LTrue)
	case strings.HasPrefix(rest, "false"):
		found("T_BOOLEAN", len("false"), lua.LFalse)
	case strings.HasPrefix(rest, "null"):
		found("T_NULL", len("null"), jsonNull)
	default:
		size := 0
		for size < len(rest) && (isDigit(rest[size]) || isLetter(rest[size]) || strings.IndexByte("+-.", rest[size]) >= 0) {
			size++
		}
		if x, ok := parseNumber(rest[:size]); ok && rest[0] != '.' {
			found("T_NUMBER", size, lua.LNumber(x))
		} else if isDigit(rest[0]) || rest[0] == '-' || rest[0] == '+' {
			d.token = "invalid number"
		} else {
			d.token = "invalid token"
		}
	}
}

func (d *jsonDecoder) scanString() {
	b := d.m.newBuilder()
	for i := d.start + 1; ; {
		plain := strings.IndexAny(d.text[i:], "\"\\\x00")
		if plain < 0 {
			plain = len(d.text) - i
		}
		b.write(d.text[i : i+plain])
		i += plain
		size, problem := 0, "unexpected end of string"
		if rest := d.text[i:]; strings.HasPrefix(rest, `"`) {
			d.token, d.next, d.value = "T_STRING", i+1, lua.LString(viewString(b.bytes)) // which stays held
			return
		} else if strings.HasPrefix(rest, `\`) {
			size, problem = unescape(&b, rest)
		}
		if i += size; size == 0 {
			d.token, d.start = problem, i
			return
		}
	}
}

// unescape writes the escape at the start of text and returns its size, or 0 and what is wrong with it.
func unescape(b *builder, text string) (size int, problem string) {
	if !strings.HasPrefix(text, `\u`) {
		if len(text) < 2 || strings.IndexByte(escapeLetters, text[1]) < 0 {
			return 0, "invalid escape code"
		}
		b.writeByte(escapedCharacters[strings.IndexByte(escapeLetters, text[1])])
		return 2, ""
	}
	char, size := codeUnit(text), codeUnitSize
	if utf16.IsSurrogate(char) {
		if char, size = utf16.DecodeRune(char, codeUnit(text[size:])), 2*size; char == utf8.RuneError {
			char = -1
		}
	}
	if char < 0 {
		return 0, "invalid unicode escape code"
	}
	b.write(string(char))
	return size, ""
}

const codeUnitSize = len(`\u0000`)

// codeUnit reads a \u escape, or returns -1.
func codeUnit(text string) rune {
	if len(text) >= codeUnitSize && strings.HasPrefix(text, `\u`) {
		if unit, err := strconv.ParseUint(text[2:codeUnitSize], 16, 16); err == nil {
			return rune(unit)
		}
	}
	return -1
}
