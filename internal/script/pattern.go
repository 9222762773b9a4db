package script

import (
	"strings"

	lua "github.com/yuin/gopher-lua"
)

const (
	maxCaptures = 32
	// maxAlternatives bounds the matcher's recursion: a level for each repetition and parenthesis of the pattern.
	maxAlternatives = 1000
	noMatch         = -1
)

// A capture is text[start:end], unless its end is one of these.
const unfinished, positional = -1, -2

// A matcher finds a Lua pattern by backtracking, and lets the script be ended meanwhile.
type matcher struct {
	l             *lua.LState
	m             *machine
	text, pattern string
	anchored      bool

	start, end int // of the last match
	captures   [maxCaptures]struct{ start, end int }
	open       int // captures begun
}

func newMatcher(l *lua.LState, text, pattern string, mayAnchor bool) matcher {
	p := matcher{l: l, m: machineOf(l), text: text, pattern: cString(pattern)}
	if mayAnchor {
		p.pattern, p.anchored = strings.CutPrefix(p.pattern, "^")
	}
	return p
}

// search finds the first match from an offset on.
func (p *matcher) search(offset int) bool {
	for p.start = offset; p.start <= len(p.text) && (p.start == offset || !p.anchored); p.start++ {
		p.open = 0
		if p.end = p.match(p.start, p.pattern, 0); p.end != noMatch {
			return true
		}
	}
	return false
}

// match returns where a match of pattern that begins at i ends.
func (p *matcher) match(i int, pattern string, depth int) int {
	if depth > maxAlternatives {
		raise(p.l, "pattern too complex")
	}
	for i != noMatch && pattern != "" {
		switch p.m.charge(0); {
		case pattern == "$":
			if i < len(p.text) {
				return noMatch
			}
			return i
		case pattern[0] == '(':
			return p.beginCapture(i, pattern[1:], depth+1)
		case pattern[0] == ')':
			return p.endCapture(i, pattern[1:], depth+1)
		case pattern[0] == '%' && len(pattern) > 1 && (pattern[1] == 'b' || pattern[1] == 'f' || isDigit(pattern[1])):
			i, pattern = p.matchSpecial(i, pattern[1], pattern[2:])
		default:
			class, rest := p.cutClass(pattern)
			if rest != "" && strings.IndexByte("?*+-", rest[0]) >= 0 {
				return p.repeat(i, class, rest[0], rest[1:], depth+1)
			}
			if !p.accepts(i, class) {
				return noMatch
			}
			i, pattern = i+1, rest
		}
	}
	return i
}

func (p *matcher) accepts(i int, class string) bool {
	return i < len(p.text) && inClass(p.text[i], class)
}

func (p *matcher) repeat(i int, class string, quantifier byte, rest string, depth int) int {
	if quantifier == '-' {
		for ; ; i++ {
			if end := p.match(i, rest, depth); end != noMatch || !p.accepts(i, class) {
				return end
			}
		}
	}
	least, most := i, i
	for (quantifier != '?' || most == i) && p.accepts(most, class) {
		most++
		p.m.charge(0)
	}
	if quantifier == '+' {
		least++
	}
	for ; most >= least; most-- {
		if end := p.match(most, rest, depth); end != noMatch {
			return end
		}
	}
	return noMatch
}

func (p *matcher) beginCapture(i int, rest string, depth int) int {
	if p.open == maxCaptures {
		raise(p.l, "too many captures")
	}
	c := &p.captures[p.open]
	c.start, c.end, p.open = i, unfinished, p.open+1
	if after, ok := strings.CutPrefix(rest, ")"); ok {
		c.end, rest = positional, after
	}
	end := p.match(i, rest, depth)
	if end == noMatch {
		p.open--
	}
	return end
}

func (p *matcher) endCapture(i int, rest string, depth int) int {
	for n := p.open - 1; n >= 0; n-- {
		if c := &p.captures[n]; c.end == unfinished {
			c.end = i
			end := p.match(i, rest, depth)
			if end == noMatch {
				c.end = unfinished
			}
			return end
		}
	}
	raise(p.l, "invalid pattern capture")
	return noMatch
}

// matchSpecial matches %b, %f or a reference to a capture, none of which can backtrack.
func (p *matcher) matchSpecial(i int, kind byte, pattern string) (end int, rest string) {
	switch kind {
	case 'b':
		if len(pattern) < 2 {
			raise(p.l, "unbalanced pattern")
		}
		return p.matchBalanced(i, pattern[0], pattern[1]), pattern[2:]
	case 'f':
		if !strings.HasPrefix(pattern, "[") {
			raise(p.l, "missing '[' after '%%f' in pattern")
		}
		if class, rest := p.cutClass(pattern); !inClass(p.byteAt(i-1), class) && inClass(p.byteAt(i), class) {
			return i, rest
		}
	default:
		n := int(kind) - '1'
		if n < 0 || n >= p.open || p.captures[n].end == unfinished {
			raise(p.l, "invalid capture index")
		}
		if c := p.captures[n]; c.end != positional && strings.HasPrefix(p.text[i:], p.text[c.start:c.end]) {
			return i + c.end - c.start, pattern
		}
	}
	return noMatch, ""
}

// byteAt returns 0 outside the text.
func (p *matcher) byteAt(i int) byte {
	if i < 0 || i >= len(p.text) {
		return 0
	}
	return p.text[i]
}

func (p *matcher) matchBalanced(i int, opener, closer byte) int {
	if p.byteAt(i) != opener {
		return noMatch
	}
	for depth := 1; i+1 < len(p.text); {
		switch i++; p.text[i] {
		case closer:
			if depth--; depth == 0 {
				return i + 1
			}
		case opener:
			depth++
		}
	}
	return noMatch
}

// cutClass splits off what stands for one character: itself, an escape, or a set in brackets.
func (p *matcher) cutClass(pattern string) (class, rest string) {
	n := 1
	switch pattern[0] {
	case '%':
		if n = 2; len(pattern) < n {
			raise(p.l, "malformed pattern (ends with '%%')")
		}
	case '[':
		if strings.HasPrefix(pattern, "[^") {
			n++
		}
		for first := n; n < len(pattern) && (n == first || pattern[n] != ']'); n++ {
			if pattern[n] == '%' {
				n++
			}
		}
		if n++; n > len(pattern) {
			raise(p.l, "malformed pattern (missing ']')")
		}
	}
	return pattern[:n], pattern[n:]
}

func inClass(char byte, class string) bool {
	switch class[0] {
	case '.':
		return true
	case '%':
		return inEscape(char, class[1])
	case '[':
		members, negated := strings.CutPrefix(class[1:], "^")
		return inSet(char, members) != negated
	default:
		return char == class[0]
	}
}

// inSet takes a set's members with the closing bracket.
func inSet(char byte, members string) (found bool) {
	for !found && len(members) > 1 {
		switch {
		case members[0] == '%':
			found, members = inEscape(char, members[1]), members[2:]
		case len(members) > 3 && members[1] == '-':
			found, members = members[0] <= char && char <= members[2], members[3:]
		default:
			found, members = members[0] == char, members[1:]
		}
	}
	return found
}

func isDigit(char byte) bool  { return char-'0' < 10 }
func isLetter(char byte) bool { return toLower(char)-'a' < 26 }

// inEscape knows only ASCII, as the C locale does.
func inEscape(char, escape byte) bool {
	var in bool
	switch toLower(escape) {
	case 'a':
		in = isLetter(char)
	case 'c':
		in = char < ' ' || char == 0x7f
	case 'd':
		in = isDigit(char)
	case 'l':
		in = toUpper(char) != char
	case 'p':
		in = char > ' ' && char < 0x7f && !isLetter(char) && !isDigit(char)
	case 's':
		in = char == ' ' || char-'\t' < 5
	case 'u':
		in = toLower(char) != char
	case 'w':
		in = isLetter(char) || isDigit(char)
	case 'x':
		in = isDigit(char) || toLower(char)-'a' < 6
	case 'z':
		in = char == 0
	default:
		return char == escape
	}
	return in == (escape == toLower(escape))
}

// capture returns capture n, counted from 0. Without any, the whole match is the first.
func (p *matcher) capture(n int) lua.LValue {
	c := p.captures[min(n, maxCaptures-1)]
	switch {
	case n == 0 && p.open == 0:
		c.start, c.end = p.start, p.end
	case n >= p.open:
		raise(p.l, "invalid capture index")
	case c.end == unfinished:
		raise(p.l, "unfinished capture")
	case c.end == positional:
		return integer(c.start + 1)
	}
	return p.m.copyOf(p.text[c.start:c.end])
}

func (p *matcher) pushCaptures(count int) int {
	for n := range count {
		p.l.Push(p.capture(n))
	}
	return count
}
