package lines

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// read adds the readings of a value to the record, and reports whether it has any. They are the value as it is,
// trimmed, normalized, and without single quotes around it. classes are those of its line.
func (s *scanner) read(value string, classes class) bool {
	if s.Exact {
		if value != "" {
			s.add(value)
		}
		return value != ""
	}
	trimmed := trim(value)
	if trimmed == "" {
		return false
	}
	if len(trimmed) < len(value) && !s.Trim {
		s.add(value)
	}
	s.add(trimmed)
	if classes&unstable != 0 {
		s.add(normalize(trimmed))
	}
	if last := len(trimmed) - 1; trimmed[0] == '\'' && last > 1 && trimmed[last] == '\'' {
		s.add(strings.ReplaceAll(trimmed[1:last], "''", "'"))
	}
	return true
}

// readUnterminated reads a value without the separators that end it.
func (s *scanner) readUnterminated(value string, classes class) {
	s.read(strings.TrimRight(trim(value), ",;"), classes)
}

func (s *scanner) add(item string) {
	if len(s.readings) == 0 || !slices.Contains(s.readings, item) {
		s.readings = append(s.readings, item)
	}
}

func trim(value string) string {
	if value == "" || isGraphicASCII(value[0]) && isGraphicASCII(value[len(value)-1]) {
		return value
	}
	return strings.TrimFunc(value, isSpace)
}

func isGraphicASCII(char byte) bool { return ' ' < char && char < utf8.RuneSelf }

// isSpace includes the two spaces of no width, which Unicode does not count as white space.
func isSpace(char rune) bool { return unicode.IsSpace(char) || char == '\u200B' || char == '\uFEFF' }

// normalize returns a value as it would be typed: macOS stores accents apart from
// their letters, and text from a web page has no-break spaces.
func normalize(value string) string {
	return strings.ReplaceAll(norm.NFC.String(value), "\u00A0", " ")
}

// unquote returns what a line holds if it is one quoted field of a CSV.
func unquote(line string) (string, bool) {
	if len(line) < 2 || line[0] != '"' || line[len(line)-1] != '"' {
		return "", false
	}
	inner := line[1 : len(line)-1]
	return strings.ReplaceAll(inner, `""`, `"`), strings.Count(inner, `"`) == 2*strings.Count(inner, `""`)
}
