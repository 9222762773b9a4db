package script

import (
	"errors"
	"math"
	"strconv"
	"strings"
)

// longestNumber is the most that appendNumber writes.
const longestNumber = len("-1.2345678901234e-308")

// appendNumber writes a number as Lua does, which is C's %.14g.
func appendNumber(dst []byte, x float64) []byte {
	switch {
	case x != 0 && math.Abs(x) < 1e14 && x == math.Trunc(x):
		return strconv.AppendInt(dst, int64(x), 10)
	case !isFinite(x):
		return append(dst, nonFinite(x)...)
	default:
		return strconv.AppendFloat(dst, x, 'g', 14, 64)
	}
}

func isFinite(x float64) bool { return math.Abs(x) <= math.MaxFloat64 }

func nonFinite(x float64) string {
	text := "-inf"
	if math.IsNaN(x) {
		text = "-nan"
	}
	if !math.Signbit(x) {
		return text[1:]
	}
	return text
}

// truncate converts as C does on amd64, where all that does not fit becomes the least integer.
func truncate(x float64) int64 {
	if math.Abs(x) < 1<<63 {
		return int64(x)
	}
	return math.MinInt64
}

// cString returns what C sees of a string.
func cString(text string) string {
	text, _, _ = strings.Cut(text, "\x00")
	return text
}

func trimSpace(text string) string { return strings.Trim(cString(text), " \t\n\v\f\r") }

func cutSign(text string) (digits string, negative bool) {
	if digits, negative = strings.CutPrefix(text, "-"); !negative {
		digits = strings.TrimPrefix(text, "+")
	}
	return digits, negative
}

func hasHexPrefix(text string) bool {
	return len(text) > 2 && text[0] == '0' && toLower(text[1]) == 'x'
}

// parseNumber reads a number as Lua does, which is C's strtod with spaces around it.
func parseNumber(text string) (float64, bool) {
	text = trimSpace(text)
	digits, negative := cutSign(text)
	switch {
	case strings.Contains(text, "_"):
		return 0, false
	case strings.EqualFold(digits, "nan") && negative:
		return math.Copysign(math.NaN(), -1), true
	case strings.EqualFold(digits, "nan"):
		return math.NaN(), true
	case hasHexPrefix(digits) && !strings.ContainsAny(digits, "pP"):
		text += "p0"
	}
	x, err := strconv.ParseFloat(text, 64)
	return x, err == nil || errors.Is(err, strconv.ErrRange)
}

// parseInBase is C's strtoul, for which a negative number wraps around.
func parseInBase(text string, base int) (float64, bool) {
	digits, negative := cutSign(trimSpace(text))
	if base == 16 && hasHexPrefix(digits) {
		digits = digits[2:]
	}
	if strings.ContainsFunc(digits, func(char rune) bool { return digitValue(char) >= base }) {
		return 0, false
	}
	n, err := strconv.ParseUint(digits, base, 64)
	if err == nil && negative {
		n = -n
	}
	return float64(n), digits != ""
}

// digitValue returns 36 for what is a digit in no base.
func digitValue(char rune) int {
	switch lower := char | 0x20; {
	case char >= '0' && char <= '9':
		return int(char - '0')
	case lower >= 'a' && lower <= 'z':
		return int(lower-'a') + 10
	}
	return 36
}
