package rdb

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc64"
	"io"
	"math"
	"strconv"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
)

// The first byte of a length says by its upper two bits how long that is, or that a string is encoded.
const (
	length14      = 0x40
	length32      = 0x80
	length64      = 0x81
	encodingInt8  = 0xc0
	encodingInt16 = 0xc1
	encodingInt32 = 0xc2
	encodingLZF   = 0xc3
)

const checksumBytes = 8

var jones = crc64.MakeTable(0x95ac9329ac4bc9b5)

// updateChecksum continues Redis's CRC-64, which lacks the two inversions of Go's.
func updateChecksum(sum uint64, data []byte) uint64 { return ^crc64.Update(^sum, jones, data) }

func badData(format string, values ...any) error {
	return fmt.Errorf("%w: %w", dump.ErrBadData, fmt.Errorf(format, values...))
}

// An input takes lengths and strings off a stream. After a fault it returns
// zeros, so a caller reads a whole structure and then checks err once.
type input struct {
	source io.Reader // nil if buffer holds everything
	buffer []byte
	next   int    // in buffer
	offset int64  // of buffer in the stream
	sum    uint64 // of what precedes buffer
	err    error

	expanded []byte // reused by each compressed string
}

func (in *input) position() int64  { return in.offset + int64(in.next) }
func (in *input) checksum() uint64 { return updateChecksum(in.sum, in.buffer[:in.next]) }

func (in *input) fail(err error) {
	if in.err == nil {
		in.err = err
	}
	in.source, in.buffer = nil, in.buffer[:in.next]
}

func (in *input) malformed() { in.fail(badData("it is damaged near byte %d", in.position())) }

// has reports whether n more bytes, at most a buffer's worth, are in the buffer or could be read into it.
func (in *input) has(n int) bool { return len(in.buffer)-in.next >= n || in.refill(n) }

func (in *input) refill(n int) bool {
	if in.source == nil {
		return false
	}
	in.sum, in.offset = in.checksum(), in.position()
	kept := copy(in.buffer, in.buffer[in.next:])
	read, err := io.ReadAtLeast(in.source, in.buffer[kept:cap(in.buffer)], n-kept)
	in.buffer, in.next = in.buffer[:kept+read], 0
	// A bare EOF is the end of the file, which take reports. A wrapped one is a decompressor's error.
	if err != nil && (errors.Unwrap(err) != nil || !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF)) {
		in.fail(err)
	}
	return err == nil
}

// take returns the next n bytes, which are valid until the next call, or nil.
func (in *input) take(n int) []byte {
	if !in.has(n) {
		in.fail(badData("it is cut short after %d bytes", in.offset+int64(len(in.buffer))))
		return nil
	}
	in.next += n
	return in.buffer[in.next-n : in.next]
}

func (in *input) byte() byte {
	if field := in.take(1); field != nil {
		return field[0]
	}
	return 0
}

// fixed reads a number of at most eight bytes, with its low byte first.
func (in *input) fixed(size int) uint64 {
	var field [8]byte
	copy(field[:], in.take(size))
	return binary.LittleEndian.Uint64(field[:])
}

func (in *input) length() uint64 { return in.lengthFrom(in.byte()) }

func (in *input) lengthFrom(first byte) (length uint64) {
	var more int
	switch {
	case first < length14:
		return uint64(first)
	case first < length32:
		length, more = uint64(first-length14), 1
	case first == length32:
		more = 4
	case first == length64:
		more = 8
	default:
		in.malformed()
	}
	for _, b := range in.take(more) {
		length = length<<8 | uint64(b)
	}
	return length
}

// repeat reads a count, and calls read that many times. It stops at the end of the input, however large a damaged count is.
func (in *input) repeat(read func()) {
	for n := in.length(); n > 0 && in.err == nil; n-- {
		read()
	}
}

// raw passes the next bytes to put, unless that is nil, in parts of at most dump.PieceSize.
func (in *input) raw(size uint64, put func([]byte)) {
	for size > 0 && in.err == nil {
		part := in.take(int(min(size, dump.PieceSize)))
		if size -= uint64(len(part)); put != nil && part != nil {
			put(part)
		}
	}
}

// string is raw for the content of a string, and returns its size.
func (in *input) string(put func([]byte)) (size uint64) { return in.stringUpTo(math.MaxUint64, put) }

// stringUpTo refuses a string over a limit before it reads any of it.
func (in *input) stringUpTo(limit uint64, put func([]byte)) (size uint64) {
	switch first := in.byte(); first {
	case encodingInt8, encodingInt16, encodingInt32:
		width := 1 << (first - encodingInt8)
		spare := 64 - 8*width
		var room [11]byte
		text := strconv.AppendInt(room[:0], int64(in.fixed(width))<<spare>>spare, 10)
		if put != nil && in.err == nil {
			put([]byte(string(text))) // a copy, so that room stays on the stack
		}
		return uint64(len(text))
	case encodingLZF:
		packed := in.length()
		if size = in.within(limit, in.length()); put == nil {
			in.raw(packed, nil)
		} else {
			in.expand(packed, size, put)
		}
	default:
		size = in.within(limit, in.lengthFrom(first))
		in.raw(size, put)
	}
	return size
}

func (in *input) within(limit, size uint64) uint64 {
	if size > limit {
		in.fail(badData("a string near byte %d claims %d bytes, where at most %d can be", in.position(), size, limit))
		return 0
	}
	return size
}

// text reads a string into memory, as its bytes arrive.
func (in *input) text(limit uint64) (text []byte) {
	in.stringUpTo(limit, func(part []byte) { text = append(text, part...) })
	return text
}
