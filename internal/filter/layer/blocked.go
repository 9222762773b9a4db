package layer

import (
	"math/bits"
	"sync/atomic"
)

// This is the portable kernel of the Blocked layout. kernel_amd64.s and kernel_arm64.s set the same bits.

const (
	blockWords = 8
	blockBytes = blockWords * 8

	// Arbitrary odd constants: the fractions of the golden ratio and of the square root of 3.
	remixOffset = 0x9e3779b97f4a7c15
	remixFactor = 0xbb67ae8584caa73b
)

// remix derives the next probe's hash. It is two Feistel rounds, so distinct
// hashes stay distinct. Stepping by A+i·B instead would make items that collide
// once collide again, and break the error rate of small filters.
func (h Hash) remix() Hash {
	h.B += fold(h.A)
	h.A += fold(h.B)
	return h
}

func fold(x uint64) uint64 {
	high, low := bits.Mul64(x+remixOffset, remixFactor)
	return high ^ low
}

// block returns the number of the block that h picks in a region.
func (h Hash) block(region, span uint64) uint64 {
	within, _ := bits.Mul64(h.A, span)
	return region*span + within
}

// bit returns the position that h picks in one word of its block.
func (h Hash) bit(word uint) uint64 { return h.B >> (6 * word) & 63 }

func (l *Layer) containsBlocked(h Hash) bool {
	words, span := l.words(), l.span()
	for region := range uint64(l.probes) {
		block := (*[blockWords]uint64)(words[h.block(region, span)*blockWords:])
		all := uint64(1)
		for word := range uint(blockWords) {
			all &= atomic.LoadUint64(&block[word]) >> h.bit(word)
		}
		if all == 0 {
			return false
		}
		h = h.remix()
	}
	return true
}

func (l *Layer) addBlocked(h Hash) (changed bool) {
	words, span := l.words(), l.span()
	var missing uint64
	for region := range uint64(l.probes) {
		block := (*[blockWords]uint64)(words[h.block(region, span)*blockWords:])
		for word := range uint(blockWords) {
			missing |= set(&block[word], 1<<h.bit(word))
		}
		h = h.remix()
	}
	return missing != 0
}

// set sets a bit and returns it if it was missing. There is one writer, so it
// needs no read-modify-write, only a store that lookups may race with.
func set(word *uint64, bit uint64) (missing uint64) {
	old := *word
	atomic.StoreUint64(word, old|bit)
	return bit &^ old
}
