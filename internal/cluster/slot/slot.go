// Package slot maps keys to the 16,384 hash slots of Redis Cluster.
package slot

import (
	"fmt"
	"iter"
	"math/bits"
	"strings"

	"github.com/bloomd-io/bloomd/internal/wire"
)

// Count is the number of slots.
const Count = 16384

// crcTables are those of CRC-16/XMODEM. Table n is for a byte that n more follow, so that four can be taken at once.
var crcTables = func() (tables [4][256]uint16) {
	for i := range 256 {
		crc := uint16(i) << 8
		for n := range tables {
			for range 8 {
				crc = crc<<1 ^ crc>>15*0x1021
			}
			tables[n][i] = crc
		}
	}
	return tables
}()

// Of returns a key's slot. Where the key's first { is followed by some bytes and a }, only those count.
func Of(key string) int {
	if open := strings.IndexByte(key, '{'); open >= 0 {
		if length := strings.IndexByte(key[open+1:], '}'); length > 0 {
			key = key[open+1:][:length]
		}
	}
	var crc uint16
	for t := &crcTables; len(key) >= 4; key = key[4:] {
		crc = t[3][key[0]^byte(crc>>8)] ^ t[2][key[1]^byte(crc)] ^ t[1][key[2]] ^ t[0][key[3]]
	}
	for i := range len(key) {
		crc = crc<<8 ^ crcTables[0][key[i]^byte(crc>>8)]
	}
	return int(crc % Count)
}

// A Set is some of the slots. Its zero value is empty.
type Set [Count / 64]uint64

// Every returns the set of all slots.
func Every() *Set {
	s := new(Set)
	s.Add(0, Count-1)
	return s
}

// Has reports whether a slot is in the set.
func (s *Set) Has(slot int) bool { return s[slot>>6]>>(slot&63)&1 != 0 }

// Add adds the slots from first to last.
func (s *Set) Add(first, last int) {
	for first <= last {
		end := min(last, first|63)
		s[first>>6] |= (1<<(end-first+1) - 1) << (first & 63)
		first = end + 1
	}
}

// Len returns the number of slots.
func (s *Set) Len() (n int) {
	for _, word := range s {
		n += bits.OnesCount64(word)
	}
	return n
}

// Empty reports whether the set has no slot.
func (s *Set) Empty() bool { return *s == Set{} }

// Overlaps reports whether two sets have a slot in common.
func (s *Set) Overlaps(other *Set) bool { return *s.Without(other) != *s }

// With returns the slots that either of two sets has.
func (s *Set) With(other *Set) *Set {
	both := new(Set)
	for i := range s {
		both[i] = s[i] | other[i]
	}
	return both
}

// Without returns the slots that another set lacks.
func (s *Set) Without(other *Set) *Set {
	rest := new(Set)
	for i := range s {
		rest[i] = s[i] &^ other[i]
	}
	return rest
}

// next returns the first slot from some slot on that is in the set, or with flip all ones that is not, or else Count.
func (s *Set) next(from int, flip uint64) int {
	for ; from < Count; from = from | 63 + 1 {
		if rest := (s[from>>6] ^ flip) >> (from & 63); rest != 0 {
			return from + bits.TrailingZeros64(rest)
		}
	}
	return Count
}

// Next returns the first slot of the set from some slot on, or Count.
func (s *Set) Next(from int) int { return s.next(from, 0) }

// All yields the slots in order.
func (s *Set) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for slot := s.Next(0); slot < Count && yield(slot); slot = s.Next(slot + 1) {
		}
	}
}

// Ranges yields the first and the last slot of each run of consecutive slots.
func (s *Set) Ranges() iter.Seq2[int, int] {
	return func(yield func(first, last int) bool) {
		for first := s.Next(0); first < Count; {
			end := s.next(first, ^uint64(0))
			if !yield(first, end-1) {
				return
			}
			first = s.Next(end)
		}
	}
}

// String lists the ranges as CLUSTER NODES does: "0-99 200".
func (s *Set) String() string {
	var ranges []string
	for first, last := range s.Ranges() {
		if first == last {
			ranges = append(ranges, fmt.Sprint(first))
		} else {
			ranges = append(ranges, fmt.Sprint(first, "-", last))
		}
	}
	return strings.Join(ranges, " ")
}

// Append appends each range's length and first slot, and then 0.
func (s *Set) Append(buffer []byte) []byte {
	for first, last := range s.Ranges() {
		buffer = wire.AppendUints(buffer, uint64(last-first+1), uint64(first))
	}
	return append(buffer, 0)
}

// Read adds the slots that Append wrote.
func (s *Set) Read(r *wire.Reader) {
	for length := r.UintTo(Count); length > 0; length = r.UintTo(Count) {
		first := r.UintTo(Count - length)
		s.Add(int(first), int(first+length-1))
	}
}
