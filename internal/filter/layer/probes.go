package layer

import (
	"encoding/binary"
	"math/bits"
	"slices"
)

// A layer with one probe uses little more than half of a hash. A packed probe is only that, little-endian:
//
//	6 bytes        the position in each word of the block, as in Hash.B
//	2 to 4 bytes   the number of the block
const positionBytes = 6

// PackedBytes returns the size of a packed probe, or 0 if the layer needs whole hashes.
func (l *Layer) PackedBytes() int {
	if l.layout != Blocked || l.probes != 1 || l.span() > 1<<32 {
		return 0
	}
	return positionBytes + max(2, (bits.Len64(l.span()-1)+7)/8)
}

// Pack appends the probe of each hash, which is A and then B in 16 little-endian bytes.
func (l *Layer) Pack(packed, hashes []byte) []byte {
	size, span, end := l.PackedBytes(), l.span(), len(packed)
	packed = slices.Grow(packed, len(hashes))[:end+len(hashes)]
	for ; len(hashes) >= 16; hashes, end = hashes[16:], end+size {
		block, to := Hash{A: binary.LittleEndian.Uint64(hashes)}.block(0, span), packed[end:end+positionBytes+4]
		binary.LittleEndian.PutUint64(to, binary.LittleEndian.Uint64(hashes[8:16]))
		binary.LittleEndian.PutUint32(to[positionBytes:], uint32(block))
	}
	return packed[:end]
}

// Unpack fills run with hashes that set the bits of as many packed probes. It reports false if one lies outside the layer.
func (l *Layer) Unpack(run []Hash, packed []byte) bool {
	size, span := l.PackedBytes(), l.span()
	step := ^uint64(0)/span + 1 // between the lowest A of one block and the next, rounded up
	for i := range run {
		probe := packed[i*size:][:size]
		block := uint64(binary.LittleEndian.Uint32(probe[size-4:]) >> (8 * (positionBytes + 4 - size)))
		if block >= span {
			return false
		}
		run[i] = Hash{A: block * step, B: binary.LittleEndian.Uint64(probe)}
	}
	return true
}
