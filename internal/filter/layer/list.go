package layer

import (
	"encoding/binary"
	"math/bits"
	"sync/atomic"
	"unsafe"
)

// Of millions of small filters, most hold a few items or none. So a small Blocked layer
// begins as a list of its probes, and gets its bitmap when the list is full. The list
// stands for exactly the bits of that bitmap: no answer, record or dump tells them apart.
//
// Layer.first points at a list's second byte. An odd address thus means a list,
// and one load tells a lookup both which form it has met and where that is.

// A probeList is filled from the front, and is 0 from there on. A probe is:
//
//	bits 48 to 63   the number of its block, plus 1
//	bits 0 to 47    its position in each word of the block, as in Hash.B
type probeList [4]atomic.Uint64

const (
	// maxListedBytes is one chunk, so that a list is stored and loaded in one piece.
	maxListedBytes = ChunkSize

	positionBits = 6
	blockShift   = blockWords * positionBits
	allPositions = 1<<blockShift - 1
	// These have the highest bit of each position, and the other five.
	positionTops  = allPositions / 63 * 32
	positionRests = allPositions - positionTops
)

// emptyList is shared by all layers that have no bit yet, and is never written to.
var emptyList probeList

func (s Shape) startsAsList() bool { return s.Layout == Blocked && s.Bytes <= maxListedBytes }

func (list *probeList) address() *uint64 { return (*uint64)(unsafe.Add(unsafe.Pointer(list), 1)) }

// address returns first for a caller that may meet a change of form.
func (l *Layer) address() unsafe.Pointer {
	return atomic.LoadPointer((*unsafe.Pointer)(unsafe.Pointer(&l.first)))
}

func (l *Layer) setAddress(first *uint64) {
	atomic.StorePointer((*unsafe.Pointer)(unsafe.Pointer(&l.first)), unsafe.Pointer(first))
}

// listed reports whether the layer has yet to get its bitmap. Once false, it stays so.
func (l *Layer) listed() bool { return uintptr(l.address())&1 != 0 }

// list returns nil if the layer has its bitmap.
func (l *Layer) list() *probeList {
	if address := l.address(); uintptr(address)&1 != 0 {
		return (*probeList)(unsafe.Add(address, -1))
	}
	return nil
}

func newProbe(block, positions uint64) uint64 { return (block+1)<<blockShift | positions&allPositions }

func (list *probeList) len() (n int) {
	for n < len(list) && list[n].Load() != 0 {
		n++
	}
	return n
}

// equalPositions returns the top bit of each position in which two probes set the same bit. It has no
// branch, since which probes share a block cannot be predicted.
func equalPositions(a, b uint64) uint64 {
	difference := a ^ b
	sameBlock := uint64(int64(difference>>blockShift-1) >> 63)
	// The sum carries into the top bit of each position that differs in the other five.
	return sameBlock &^ (difference&positionRests + positionRests | difference)
}

func (l *Layer) containsListed(list *probeList, h Hash) bool {
	for region := uint64(0); ; h = h.remix() {
		probe := newProbe(h.block(region, l.span()), h.B)
		set := equalPositions(probe, list[0].Load()) | equalPositions(probe, list[1].Load()) |
			equalPositions(probe, list[2].Load()) | equalPositions(probe, list[3].Load())
		if region++; region == uint64(l.probes) || set&positionTops != positionTops {
			return set&positionTops == positionTops
		}
	}
}

// containsRunListed first tries two of each hash's bits against all blocks at once, which rules out nearly every miss.
func (l *Layer) containsRunListed(list *probeList, run []Hash, wanted uint64) (found uint64) {
	var word0, word1 uint64
	for i := range list.len() {
		h := Hash{B: list[i].Load()}
		word0, word1 = word0|1<<h.bit(0), word1|1<<h.bit(1)
	}
	for i, h := range run {
		if word0>>h.bit(0)&(word1>>h.bit(1))&1 != 0 && wanted>>i&1 != 0 && l.containsListed(list, h) {
			found |= 1 << i
		}
	}
	return found
}

// addListed is AddRun for as long as the list has room. If hashes are left, the layer has its bitmap.
func (l *Layer) addListed(run []Hash, wanted uint64) (fresh, left uint64) {
	for list := l.list(); wanted != 0; wanted &= wanted - 1 {
		i := bits.TrailingZeros64(wanted)
		h, n := run[i], list.len()
		if l.containsListed(list, h) {
			continue
		}
		if n+int(l.probes) > len(list) || bits.OnesCount64(wanted) > len(list) {
			l.expand()
			break
		}
		if list == &emptyList {
			list = new(probeList)
			l.setAddress(list.address())
		}
		for region := range int(l.probes) {
			list[n+region].Store(newProbe(h.block(uint64(region), l.span()), h.B))
			h = h.remix()
		}
		fresh |= 1 << i
	}
	return fresh, wanted
}

// read copies the bitmap that the list stands for, from offset, into all of buffer.
func (list *probeList) read(buffer []byte, offset uint64) {
	clear(buffer)
	for i := range list.len() {
		probe := list[i].Load()
		for word := range uint(blockWords) {
			bit := Hash{B: probe}.bit(word)
			if at := (probe>>blockShift-1)*blockBytes + uint64(word)*8 + bit/8 - offset; at < uint64(len(buffer)) {
				buffer[at] |= 1 << (bit % 8)
			}
		}
	}
}

func (list *probeList) append(buffer []byte) []byte {
	for i := range list.len() {
		buffer = binary.LittleEndian.AppendUint64(buffer, list[i].Load())
	}
	return buffer
}

// parseList is the reverse of append, for a layer of so many blocks. It returns nil for anything else.
func parseList(data []byte, blocks uint64) *probeList {
	list := new(probeList)
	if len(data) == 0 || len(data)%8 != 0 || len(data)/8 > len(list) {
		return nil
	}
	for i := range len(data) / 8 {
		probe := binary.LittleEndian.Uint64(data[8*i:])
		if probe>>blockShift-1 >= blocks {
			return nil
		}
		list[i].Store(probe)
	}
	return list
}

// listOf returns a list that stands for a whole bitmap, or nil if none can.
func listOf(bitmap []byte) *probeList {
	var probes [len(emptyList)]uint64
	n := 0
	for block := range len(bitmap) / blockBytes {
		var words [blockWords]uint64
		most, least := 0, 64
		for i := range words {
			words[i] = binary.LittleEndian.Uint64(bitmap[block*blockBytes+8*i:])
			ones := bits.OnesCount64(words[i])
			most, least = max(most, ones), min(least, ones)
		}
		if n+most > len(probes) || least == 0 && most > 0 {
			return nil
		}
		for range most {
			var positions uint64
			for i, word := range words {
				positions |= uint64(bits.TrailingZeros64(word)) << (positionBits * i)
				if rest := word & (word - 1); rest != 0 { // a word's last bit is repeated
					words[i] = rest
				}
			}
			probes[n], n = newProbe(uint64(block), positions), n+1
		}
	}
	if n == 0 {
		return &emptyList
	}
	list := new(probeList)
	for i, probe := range probes[:n] {
		list[i].Store(probe)
	}
	return list
}

// view returns the bitmap for reading: of a layer that has none yet, a copy of what its list stands for.
func (l *Layer) view() []uint64 {
	list := l.list()
	if list == nil {
		return l.words()
	}
	words := make([]uint64, l.size()/8)
	list.read(asBytes(words), 0)
	return words
}

// expand gives the layer its bitmap, unless it has it. A lookup that is still in the list misses only later adds.
func (l *Layer) expand() {
	if l.listed() {
		l.setAddress(&l.view()[0])
	}
}
