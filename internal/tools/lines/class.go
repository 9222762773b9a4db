package lines

import (
	"encoding/binary"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// A class is a set of the kinds of byte that need a second look. Most lines have none.
type class uint8

const (
	comma class = 1 << iota
	semicolon
	tab
	quote
	control
	nonASCII
	// unstable belongs to no single byte. It marks a line that normalize may change.
	unstable

	separators = comma | semicolon | tab
)

var classOf = func() (classes [256]class) {
	for char := range 0x20 {
		classes[char] = control
	}
	classes[','], classes[';'], classes['\t'], classes['"'], classes['\v'], classes['\f'] = comma, semicolon, tab, quote, 0, 0
	for char := 0x80; char <= 0xff; char++ {
		classes[char] = nonASCII
	}
	return classes
}()

func classify(line string) (classes class) {
	for ; len(line) >= 8; line = line[8:] {
		classes |= classOf[line[0]] | classOf[line[1]] | classOf[line[2]] | classOf[line[3]] |
			classOf[line[4]] | classOf[line[5]] | classOf[line[6]] | classOf[line[7]]
	}
	for i := range len(line) {
		classes |= classOf[line[i]]
	}
	return classes
}

// inspectChunk reports whether a chunk is valid text in which no line has any class but nonASCII,
// as in most lists. That is several times faster than classifying each line.
func (known *runeClasses) inspectChunk(chunk string) (ordinary bool) {
	for _, mark := range []byte(`,;"`) {
		if strings.IndexByte(chunk, mark) >= 0 {
			return false
		}
	}
	// Eight bytes at a time. The top bit of each byte of a sum tells of that byte.
	const each, low, top = 0x0101010101010101, 0x7f7f7f7f7f7f7f7f, 0x8080808080808080
	var all, controls uint64
	rest := chunk
	for ; len(rest) >= 8; rest = rest[8:] {
		word := binary.LittleEndian.Uint64([]byte(rest[:8]))
		printable, notNewline := word&low+(0x80-' ')*each|word, (word^'\n'*each)&low+low
		all, controls = all|word, controls|notNewline&^printable
	}
	classes := classify(strings.ReplaceAll(rest, "\n", ""))
	if controls&top != 0 || classes&^nonASCII != 0 {
		return false
	} else if all&top == 0 && classes == 0 {
		return true
	}
	classes, sound := known.inspect(chunk)
	return sound && classes&unstable == 0
}

// A runeClasses remembers which characters are unstable, as asking norm about every line would triple the time of a load.
type runeClasses [utf8.MaxRune + 1]class

// inspect returns unstable if any character of line is, and whether all of them are valid and none is U+FFFD.
func (known *runeClasses) inspect(line string) (classes class, sound bool) {
	for _, char := range line {
		if char < utf8.RuneSelf {
			continue
		} else if char == utf8.RuneError {
			return unstable, false
		}
		if known[char] == 0 {
			known[char] = nonASCII
			if alone := string(char); normalize(alone) != alone || !norm.NFC.PropertiesString(alone).BoundaryBefore() {
				known[char] |= unstable
			}
		}
		classes |= known[char]
	}
	return classes, true
}
