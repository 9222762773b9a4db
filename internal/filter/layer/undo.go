package layer

import (
	"encoding/binary"
	"math/bits"
	"runtime"
	"sync/atomic"
)

// Bits only go from 0 to 1, except here: a transaction's rollback clears bits that no lookup has seen.

const hashBytes = 16

// AppendMissing appends what [Layer.Unset] needs to take back an AddRun that follows: each hash
// that lacks a bit, and a byte for each of its probes that says which bits those are.
func (l *Layer) AppendMissing(buffer []byte, run []Hash, wanted uint64) []byte {
	defer runtime.KeepAlive(l)
	if l.mapping != nil && l.mapping.phase.Load() != settled {
		l.prepareAdds(run, wanted) // or each new page faults twice
	}
	l.expand()
	words, span := l.words(), l.span()
	for ; wanted != 0; wanted &= wanted - 1 {
		h, start := run[bits.TrailingZeros64(wanted)], len(buffer)
		buffer = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(buffer, h.A), h.B)
		var lacking uint64
		for probe := range uint64(l.probes) {
			var missing uint64
			if l.layout == RedisBloom {
				bit := h.flatBit(probe, span)
				missing = ^words[bit/64] >> (bit % 64) & 1
			} else {
				if probe > 0 {
					h = h.remix()
				}
				missing = missingIn((*[blockWords]uint64)(words[h.block(probe, span)*blockWords:]), h)
			}
			buffer, lacking = append(buffer, byte(missing)), lacking|missing
		}
		if lacking == 0 {
			buffer = buffer[:start]
		}
	}
	return buffer
}

// missingIn returns a bit for each word of a block that lacks h's. The compiler does not unroll loops.
func missingIn(b *[blockWords]uint64, h Hash) uint64 {
	return ^(b[0]>>h.bit(0)&1 | b[1]>>h.bit(1)&1<<1 | b[2]>>h.bit(2)&1<<2 | b[3]>>h.bit(3)&1<<3 |
		b[4]>>h.bit(4)&1<<4 | b[5]>>h.bit(5)&1<<5 | b[6]>>h.bit(6)&1<<6 | b[7]>>h.bit(7)&1<<7) & (1<<blockWords - 1)
}

// Unset clears the bits that AppendMissing has listed.
func (l *Layer) Unset(list []byte) {
	defer runtime.KeepAlive(l)
	words, span := l.words(), l.span()
	for ; len(list) > 0; list = list[hashBytes+int(l.probes):] {
		h := Hash{binary.LittleEndian.Uint64(list), binary.LittleEndian.Uint64(list[8:])}
		for probe, missing := range list[hashBytes:][:l.probes] {
			if l.layout == RedisBloom {
				bit := h.flatBit(uint64(probe), span)
				atomic.AndUint64(&words[bit/64], ^(uint64(missing) << (bit % 64)))
				continue
			}
			block := words[h.block(uint64(probe), span)*blockWords:]
			for word := range uint(blockWords) {
				atomic.AndUint64(&block[word], ^(uint64(missing>>word&1) << h.bit(word)))
			}
			h = h.remix()
		}
	}
}

// And clears the bits at offset that data lacks. With what Read returned before an Or, it takes that back.
//
//go:norace
func (l *Layer) And(data []byte, offset uint64) {
	defer runtime.KeepAlive(l)
	l.expand()
	bitmap := l.bytes()[offset:][:len(data)]
	for i, kept := range data {
		if bitmap[i]&^kept != 0 { // a write would take memory for a blank page
			bitmap[i] &= kept
		}
	}
}
