package rdb

import "github.com/bloomd-io/bloomd/internal/filter/dump"

// LZF is a series of literals and matches:
//
//	000LLLLL bytes                 L+1 literal bytes
//	LLLDDDDD DDDDDDDD              L+2 bytes from D+1 back, for L from 1 to 6
//	111DDDDD LLLLLLLL DDDDDDDD     L+9 bytes from D+1 back
//
// The libraries for it need a whole string in memory, and one string may be a bitmap of gigabytes.
const (
	lzfWindow       = 1 << 13
	lzfLongestMatch = 255 + 9
)

// expand passes the content of packed bytes of LZF, which must come to size, to put in parts of at most dump.PieceSize.
func (in *input) expand(packed, size uint64, put func([]byte)) {
	if room := int(min(size, lzfWindow+dump.PieceSize)) + lzfLongestMatch; cap(in.expanded) < room {
		in.expanded = make([]byte, 0, room)
	}
	out, start := in.expanded[:0], in.position()
	passed := 0 // out begins with bytes that put has had, for matches to refer to
	for uint64(in.position()-start) < packed && uint64(len(out)-passed) <= size && in.err == nil {
		out = in.appendToken(out)
		if len(out)-passed >= dump.PieceSize && size >= dump.PieceSize {
			end := passed + dump.PieceSize
			put(out[passed:end])
			out, passed, size = append(out[:0], out[end-lzfWindow:]...), lzfWindow, size-dump.PieceSize
		}
	}
	if uint64(in.position()-start) != packed || uint64(len(out)-passed) != size {
		in.malformed()
	}
	if in.err == nil && size > 0 {
		put(out[passed:])
	}
}

func (in *input) appendToken(out []byte) []byte {
	control := int(in.byte())
	length := control >> 5
	if length == 0 {
		return append(out, in.take(control+1)...)
	}
	if length == 7 {
		length += int(in.byte())
	}
	from := len(out) - (control&0x1f<<8 | int(in.byte())) - 1
	if from < 0 {
		in.malformed()
		return out
	}
	// A match may overlap its own output, as a run of zeros does. Each round then copies twice as much.
	for end := len(out) + length + 2; len(out) < end; {
		out = append(out, out[from:min(len(out), from+end-len(out))]...)
	}
	return out
}
