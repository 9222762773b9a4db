package resp

import (
	"encoding/binary"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/tidwall/redcon"
)

// A Writer appends replies to Buffer, in RESP2 unless told otherwise.
type Writer struct {
	Buffer []byte
	RESP3  bool
}

// Status writes a simple string.
func (w *Writer) Status(text string) { w.Buffer = redcon.AppendString(w.Buffer, text) }

// OK writes the reply of a command that has nothing to report.
func (w *Writer) OK() { w.Buffer = redcon.AppendOK(w.Buffer) }

// Error writes an error. The text may quote a user: it stays one line, and harmless on a terminal.
func (w *Writer) Error(text Error) {
	w.Buffer = redcon.AppendError(w.Buffer, strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, string(text)))
}

// Int writes an integer.
func (w *Writer) Int(n int64) { w.Buffer = redcon.AppendInt(w.Buffer, n) }

// Flag writes 1 or 0, as Redis's own commands do in both protocols.
func (w *Writer) Flag(set bool) { w.Int(int64(bit(set))) }

// Bulk writes a bulk string.
func (w *Writer) Bulk(data []byte) { w.Buffer = redcon.AppendBulk(w.Buffer, data) }

// String writes a bulk string.
func (w *Writer) String(text string) { w.Buffer = redcon.AppendBulkString(w.Buffer, text) }

// Field writes a pair of a map whose value is a string.
func (w *Writer) Field(name, value string) {
	w.String(name)
	w.String(value)
}

// IntField writes a pair of a map whose value is an integer.
func (w *Writer) IntField(name string, value int64) {
	w.String(name)
	w.Int(value)
}

// StringSet writes a set of bulk strings.
func (w *Writer) StringSet(texts []string) {
	start := len(w.Buffer)
	w.Strings(texts)
	w.retype(start, '~')
}

// Strings writes an array of bulk strings.
func (w *Writer) Strings(texts []string) {
	size := 0
	for _, text := range texts {
		size += len(text) + shortestBulk + 1
	}
	w.Buffer = slices.Grow(w.Buffer, size)
	w.Array(len(texts))
	for _, text := range texts {
		w.String(text)
	}
}

// Array starts an array of n replies.
func (w *Writer) Array(n int) { w.Buffer = redcon.AppendArray(w.Buffer, n) }

// Map starts a map of n pairs, which RESP2 writes as a flat array.
func (w *Writer) Map(n int) {
	if !w.RESP3 {
		n *= 2
	}
	w.aggregate('%', n)
}

// Set starts a set of n replies.
func (w *Writer) Set(n int) { w.aggregate('~', n) }

// Push starts a message of n parts that answers no request.
func (w *Writer) Push(n int) { w.aggregate('>', n) }

func (w *Writer) aggregate(kind byte, n int) {
	start := len(w.Buffer)
	w.Array(n)
	w.retype(start, kind)
}

// retype gives the reply at start a type that only RESP3 has.
func (w *Writer) retype(start int, kind byte) {
	if w.RESP3 {
		w.Buffer[start] = kind
	}
}

// Text writes lines that are meant to be shown as they are.
func (w *Writer) Text(lines string) {
	if w.RESP3 {
		lines = "txt:" + lines
	}
	start := len(w.Buffer)
	w.String(lines)
	w.retype(start, '=')
}

// Float writes a finite number, which RESP2 writes as a bulk string.
func (w *Writer) Float(x float64) {
	format := byte('f')
	if x < 1 {
		format = 'g' // 1e-09, but not 2.592e+06
	}
	text := strconv.FormatFloat(x, format, -1, 64)
	if !w.RESP3 {
		w.String(text)
		return
	}
	start := len(w.Buffer)
	w.Status(text)
	w.retype(start, ',')
}

// Null writes the absence of a value.
func (w *Writer) Null() { w.null("$-1\r\n") }

// NullArray writes the absence of an array.
func (w *Writer) NullArray() { w.null("*-1\r\n") }

func (w *Writer) null(resp2 string) {
	if w.RESP3 {
		w.Buffer = append(w.Buffer, "_\r\n"...)
	} else {
		w.Buffer = append(w.Buffer, resp2...)
	}
}

// Bools writes one reply for each value, and returns how many were true. A
// filter's answers cannot be predicted, so it does not branch on them.
func (w *Writer) Bools(values []bool) (trues int) {
	// A reply is four bytes: those for false, plus step if the value is true. The first loop stores two replies at a time.
	no, step := uint32(':'|'0'<<8|crlf<<16), uint32('1'-'0')<<8
	if w.RESP3 {
		no, step = '#'|'f'<<8|crlf<<16, ('t'-'f')<<8
	}
	start := len(w.Buffer)
	w.Buffer = slices.Grow(w.Buffer, 4*len(values))[:start+4*len(values)]
	replies := w.Buffer[start:]
	for ; len(values) >= 4; values, replies = values[4:], replies[16:] {
		a, b := uint64(bit(values[0]))|uint64(bit(values[1]))<<32, uint64(bit(values[2]))|uint64(bit(values[3]))<<32
		binary.LittleEndian.PutUint64(replies[8:], uint64(no)<<32+uint64(no)+uint64(step)*b)
		binary.LittleEndian.PutUint64(replies, uint64(no)<<32+uint64(no)+uint64(step)*a)
		trues += int(uint32(a+b)) + int((a+b)>>32)
	}
	for i, value := range values {
		binary.LittleEndian.PutUint32(replies[4*i:], no+step*bit(value))
		trues += int(bit(value))
	}
	return trues
}

func bit(set bool) uint32 {
	if set {
		return 1
	}
	return 0
}
