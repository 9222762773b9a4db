package resp

import (
	"encoding/binary"
	"fmt"
	"unsafe"
)

// The lengths of real items vary, so a branch on their number of digits is often mispredicted.
// Here a table reads a length of one or two digits. Bounds checks would double the work.

const (
	maxTiny         = 99
	longestTinyBulk = len("$99\r\n\r\n") + maxTiny
	// tinyLookahead is how many bytes must follow an offset for tinyAt.
	tinyLookahead = 8
)

// A tiny describes the bulk strings of one length.
type tiny struct {
	header, mask  uint64 // the line that announces the length, as the first of eight bytes
	start, length uint64
}

var (
	// tinySizes gives a bulk string's size from the two bytes after its dollar sign, or 0.
	tinySizes [1 << 16]uint8
	tinies    = [1 << 8]tiny{0: {header: 1}} // by size. Nothing matches the first
)

func init() {
	for length := range maxTiny + 1 {
		var header [tinyLookahead]byte
		start := copy(header[:], fmt.Sprintf("$%d\r\n", length))
		size := start + length + len("\r\n")
		tinySizes[binary.LittleEndian.Uint16(header[1:])] = uint8(size)
		tinies[size] = tiny{binary.LittleEndian.Uint64(header[:]), 1<<(8*start) - 1, uint64(start), uint64(length)}
	}
}

func address(input []byte, at int) unsafe.Pointer {
	return unsafe.Add(unsafe.Pointer(unsafe.SliceData(input)), at)
}

// tinyAt guesses the bulk string at an offset, and where it ends.
func tinyAt(input []byte, at int) (_ *tiny, end int) {
	size := tinySizes[binary.LittleEndian.Uint16((*[2]byte)(address(input, at+1))[:])]
	return &tinies[size], at + int(size)
}

// matches reports whether the guess was right, and the bulk string is whole.
func (t *tiny) matches(input []byte, at, end int) bool {
	return end <= len(input) && binary.LittleEndian.Uint64((*[8]byte)(address(input, at))[:])&t.mask == t.header &&
		binary.LittleEndian.Uint16((*[2]byte)(address(input, end-2))[:]) == crlf
}

// word returns the bytes of a bulk string that matches.
func (t *tiny) word(input []byte, at int) []byte {
	return unsafe.Slice((*byte)(address(input, at+int(t.start))), uint8(t.length))
}

// scanTiny goes on with a call of scanShort for as long as the words are tiny.
func scanTiny(input []byte, at, scanned, n int, words [][]byte) (int, int) {
	for last := len(input) - tinyLookahead; scanned < n && at <= last; scanned++ {
		t, end := tinyAt(input, at)
		if !t.matches(input, at, end) {
			break
		}
		if uint(scanned) < uint(len(words)) {
			words[scanned] = t.word(input, at)
		}
		at = end
	}
	return at, scanned
}
