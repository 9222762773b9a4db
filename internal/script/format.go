package script

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	lua "github.com/yuin/gopher-lua"
)

// A directive is what follows a % in a format.
type directive struct {
	flags            string
	width, precision int // a precision of -1 is none
	verb             byte
}

// stringFormat follows C's printf.
func stringFormat(l *lua.LState) int {
	format, b := stringArgument(l, 1), machineOf(l).newBuilder()
	for argument := 1; ; {
		literal, rest, found := strings.Cut(format, "%")
		if b.write(literal); !found {
			return result(l, b.finish())
		}
		if format, found = strings.CutPrefix(rest, "%"); found {
			b.writeByte('%')
			continue
		}
		if argument++; argument > l.GetTop() {
			badArgument(l, argument, "no value")
		}
		var d directive
		d, format = parseDirective(l, format)
		d.write(l, &b, argument)
	}
}

func parseDirective(l *lua.LState, format string) (d directive, rest string) {
	rest = strings.TrimLeft(format, "-+ #0")
	if d.flags = format[:len(format)-len(rest)]; len(d.flags) > 5 {
		raise(l, "invalid format (repeated flags)")
	}
	number := func() int {
		digits := rest[:len(rest)-len(strings.TrimLeft(rest, "0123456789"))]
		if rest = rest[len(digits):]; len(digits) > 2 {
			raise(l, "invalid format (width or precision too long)")
		}
		n, _ := strconv.Atoi(digits) // none are 0
		return n
	}
	if d.width, d.precision = number(), -1; strings.HasPrefix(rest, ".") {
		rest = rest[1:]
		d.precision = number()
	}
	if rest == "" {
		raise(l, "invalid option '%%' to 'format'")
	}
	d.verb = rest[0]
	return d, rest[1:]
}

func (d directive) has(flag byte) bool { return strings.IndexByte(d.flags, flag) >= 0 }

func (d directive) write(l *lua.LState, b *builder, argument int) {
	switch d.verb {
	case 'd', 'i', 'o', 'u', 'x', 'X':
		d.writeInteger(b, numberArgument(l, argument))
	case 'e', 'E', 'f', 'g', 'G':
		d.writeFloat(b, numberArgument(l, argument))
	case 'c':
		if code := truncate(numberArgument(l, argument)); byte(code) != 0 && code == int64(int32(code)) {
			d.pad(b, "", string([]byte{byte(code)}), false)
		} else if !d.has('-') {
			b.write(strings.Repeat(" ", max(d.width-1, 0))) // C's string ends at the 0
		}
	case 'q':
		quote(b, stringArgument(l, argument))
	case 's':
		text := stringArgument(l, argument)
		if d.precision >= 0 {
			text = cString(text[:min(len(text), d.precision)])
		} else if len(text) < 100 { // Lua copies a longer one whole
			text = cString(text)
		}
		d.pad(b, "", text, false)
	default:
		raise(l, "invalid option '%%%s' to 'format'", cString(string([]byte{d.verb})))
	}
}

// pad writes a sign or prefix and a body, to the directive's width.
func (d directive) pad(b *builder, prefix, body string, mayUseZeros bool) {
	missing := max(d.width-len(prefix)-len(body), 0)
	before, between, after := strings.Repeat(" ", missing), "", ""
	if d.has('-') {
		before, after = "", before
	} else if d.has('0') && mayUseZeros {
		before, between = "", strings.Repeat("0", missing)
	}
	for _, part := range [...]string{before, prefix, between, body, after} {
		b.write(part)
	}
}

func (d directive) sign(negative bool) string {
	switch {
	case negative:
		return "-"
	case d.has('+'):
		return "+"
	case d.has(' '):
		return " "
	}
	return ""
}

func (d directive) writeInteger(b *builder, x float64) {
	n, base, prefix := uint64(truncate(x)), 10, ""
	if signed := d.verb == 'd' || d.verb == 'i'; signed {
		if prefix = d.sign(int64(n) < 0); prefix == "-" {
			n = -n
		}
	} else if x >= 1<<63 {
		n = uint64(truncate(x-1<<63)) ^ 1<<63
	}
	if d.verb == 'o' {
		base = 8
	} else if toLower(d.verb) == 'x' {
		if base = 16; d.has('#') && n != 0 {
			prefix = "0" + string(d.verb)
		}
	}
	digits := strconv.FormatUint(n, base)
	if n == 0 && d.precision == 0 {
		digits = ""
	}
	digits = strings.Repeat("0", max(d.precision-len(digits), 0)) + d.inCase(digits)
	if base == 8 && d.has('#') && !strings.HasPrefix(digits, "0") {
		digits = "0" + digits
	}
	d.pad(b, prefix, digits, d.precision < 0)
}

func (d directive) inCase(text string) string {
	if d.verb != toLower(d.verb) {
		return strings.ToUpper(text)
	}
	return text
}

func (d directive) writeFloat(b *builder, x float64) {
	size, precision, verb := math.Abs(x), d.precision, toLower(d.verb)
	if precision < 0 {
		precision = 6
	}
	var digits string
	switch {
	case !isFinite(x):
		digits = nonFinite(size)
	case d.has('#'):
		digits = withPoint(size, verb, precision)
	default:
		digits = strconv.FormatFloat(size, verb, precision, 64)
	}
	d.pad(b, d.sign(math.Signbit(x)), d.inCase(digits), isFinite(x))
}

// withPoint formats for the flag #, which keeps the point and trailing zeros.
func withPoint(x float64, verb byte, precision int) string {
	if verb == 'g' {
		verb, precision = 'e', max(precision-1, 0)
		_, power, _ := strings.Cut(strconv.FormatFloat(x, verb, precision, 64), "e")
		if exponent, _ := strconv.Atoi(power); exponent >= -4 && exponent <= precision {
			verb, precision = 'f', precision-exponent
		}
	}
	return fmt.Sprintf("%#.*"+string(verb), precision, x)
}

func quote(b *builder, text string) {
	b.writeByte('"')
	for _, char := range viewBytes(text) {
		switch char {
		case '"', '\\', '\n':
			b.writeByte('\\')
			b.writeByte(char)
		case '\r':
			b.write(`\r`)
		case 0:
			b.write(`\000`)
		default:
			b.writeByte(char)
		}
	}
	b.writeByte('"')
}
