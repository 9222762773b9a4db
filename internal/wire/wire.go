// Package wire reads and writes the fields of bloomd's binary formats.
// Integers are unsigned varints, and fixed-width values are little-endian.
package wire

import (
	"encoding/binary"
	"errors"
	"math"
)

// ErrMalformed is the error of a Reader whose data ended inside a field, or went on after the last.
var ErrMalformed = errors.New("malformed data")

// AppendFloat appends the eight bytes of x.
func AppendFloat(buffer []byte, x float64) []byte {
	return binary.LittleEndian.AppendUint64(buffer, math.Float64bits(x))
}

// AppendUints appends each value as a varint.
func AppendUints(buffer []byte, values ...uint64) []byte {
	for _, value := range values {
		buffer = binary.AppendUvarint(buffer, value)
	}
	return buffer
}

// AppendText appends text after its length.
func AppendText(buffer []byte, text string) []byte {
	return append(binary.AppendUvarint(buffer, uint64(len(text))), text...)
}

// A Reader takes fields off a buffer. After a fault it returns zeros, so a
// caller reads a whole structure and then checks Err once.
type Reader struct {
	rest []byte
	err  error
}

// NewReader returns a Reader of data.
func NewReader(data []byte) *Reader { return &Reader{rest: data} }

// Err returns the first fault.
func (r *Reader) Err() error { return r.err }

// More reports whether there is data left to read.
func (r *Reader) More() bool { return len(r.rest) > 0 }

// End returns the first fault, and counts unread data as one.
func (r *Reader) End() error {
	if r.More() {
		r.fail()
	}
	return r.err
}

func (r *Reader) fail() { r.rest, r.err = nil, ErrMalformed }

// Bytes returns the next n bytes, in place, or nil if there are fewer.
func (r *Reader) Bytes(n uint64) []byte {
	if n > uint64(len(r.rest)) {
		r.fail()
		return nil
	}
	field := r.rest[:n:n]
	r.rest = r.rest[n:]
	return field
}

// Text reads what AppendText wrote.
func (r *Reader) Text() string { return string(r.Bytes(r.Uint())) }

// Uint reads a varint.
func (r *Reader) Uint() uint64 { return r.UintTo(math.MaxUint64) }

// UintTo reads a varint that may not exceed limit.
func (r *Reader) UintTo(limit uint64) uint64 {
	value, n := binary.Uvarint(r.rest)
	if n <= 0 || value > limit {
		r.fail()
		return 0
	}
	r.rest = r.rest[n:]
	return value
}

// Time reads a varint that must fit an int64.
func (r *Reader) Time() int64 { return int64(r.UintTo(math.MaxInt64)) }

// Float reads what AppendFloat wrote.
func (r *Reader) Float() float64 {
	field := r.Bytes(8)
	if field == nil {
		return 0
	}
	return math.Float64frombits(binary.LittleEndian.Uint64(field))
}
