package resp

import (
	"encoding/binary"
	"fmt"
	"unsafe"
)

// This file parses bulk strings of up to 99 bytes, which nearly all items are. Their lengths vary, so a
// branch on whether a length has one digit or two is often mispredicted. Two tables take its place:
//
//  1. The two bytes after the dollar sign give the size that the bulk string would have, in tinySizes.
//  2. That size gives the exact header that it must then have, in tinyFormats.
//  3. The header and the final CRLF are compared with the input.
//
// Bounds checks would double the work, so the loads go through unsafe. They stay within the input because
// callers leave tinyLookahead bytes after the offset, and matches checks the end before it reads there.

const (
	maxTiny         = 99
	longestTinyBulk = len("$99\r\n\r\n") + maxTiny
	// tinyLookahead is how many bytes must follow an offset for tinyAt.
	tinyLookahead = 8
)

// A tinyFormat describes the bulk strings of one length.
type tinyFormat struct {
	header, mask  uint64 // the line that announces the length, as the first of eight bytes
	start, length uint64 // of the word, within the bulk string
}

var (
	// tinySizes gives a bulk string's size from the two bytes after its dollar sign, or 0.
	tinySizes [1 << 16]uint8
	// tinyFormats is indexed by size. No input matches that of size 0, since its mask is 0.
	tinyFormats = [1 << 8]tinyFormat{0: {header: 1}}
)

func init() {
	for length := range maxTiny + 1 {
		var header [tinyLookahead]byte
		start := copy(header[:], fmt.Sprintf("$%d\r\n", length))
		size := start + length + len("\r\n")
		tinySizes[binary.LittleEndian.Uint16(header[1:])] = uint8(size)
		tinyFormats[size] = tinyFormat{binary.LittleEndian.Uint64(header[:]), 1<<(8*start) - 1, uint64(start), uint64(length)}
	}
}

func address(input []byte, at int) unsafe.Pointer {
	return unsafe.Add(unsafe.Pointer(unsafe.SliceData(input)), at)
}

// tinyAt guesses the bulk string at an offset, and where it ends.
func tinyAt(input []byte, at int) (_ *tinyFormat, end int) {
	size := tinySizes[binary.LittleEndian.Uint16((*[2]byte)(address(input, at+1))[:])]
	return &tinyFormats[size], at + int(size)
}

// matches reports whether the guess was right, and the bulk string is whole.
func (t *tinyFormat) matches(input []byte, at, end int) bool {
	return end <= len(input) && binary.LittleEndian.Uint64((*[8]byte)(address(input, at))[:])&t.mask == t.header &&
		binary.LittleEndian.Uint16((*[2]byte)(address(input, end-2))[:]) == crlf
}

// word returns the bytes of a bulk string that matches.
func (t *tinyFormat) word(input []byte, at int) []byte {
	return unsafe.Slice((*byte)(address(input, at+int(t.start))), uint8(t.length))
}

// scanTiny is the fast path of scanShort. It advances that function's offset and count for as long as the words are tiny.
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
