package lines

import (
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
	// unstable is no byte's class. It is a line's that normalize may change.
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
