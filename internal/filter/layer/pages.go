package layer

import (
	"bytes"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"
)

// Huge pages spare most probes a walk of the page tables, but one add would fault
// in 2 MiB. So a mapped bitmap goes through three phases:
//
//  1. While it is sparse it has small pages, and only those that hold a bit.
//  2. Once it is dense, writes collapse its extents of small pages into huge pages, one at
//     a time. All at once would stall the writer, and every page fault in the process.
//  3. When none is left, adds have no more to do here.
//
// Hashes spread evenly, so density is judged for the whole bitmap.
const (
	sparse = iota
	collapsing
	settled
)

const (
	// A small page, and an extent, which is the part of a bitmap that one huge page can hold.
	// On a system with larger pages, these are only units for the bookkeeping.
	pageSize   = 4 << 10
	extentSize = 2 << 20

	// A bitmap is dense when one page in denseShare is written. By then the
	// faults of small pages have taken about as long as those of huge ones would.
	denseShare = 8
	// It is also dense once a page is loaded into it that has more than crowdedBytes nonzero bytes, so that
	// a full bitmap loads straight into huge pages. That takes nine probes in one page, which
	// happens to one page in 10¹³ of a sparse bitmap.
	crowdedBytes = 64

	// A collapse fails if it meets a page that another thread has just faulted in.
	maxTries = 8
)

var zeroPage [pageSize]byte

// pages tracks the memory of a mapped bitmap. It is safe for concurrent use,
// since a snapshot is loaded on several cores.
type pages struct {
	memory  []byte
	extents []extent // aligned in the address space, so the first and last may be cut short
	phase   atomic.Uint32
	written atomic.Uint64 // the number of pages, while sparse

	mu        sync.Mutex // held to change phase, and for the fields below
	unchecked int        // extents from here on may have been written while sparse
	restUntil time.Time
}

type extent struct {
	written [extentSize / pageSize / 32]atomic.Uint32 // a bit per page written while sparse
	tries   atomic.Uint32                             // to put it on a huge page; maxTries when there is no more to do
}

func (p *pages) init(memory []byte) {
	p.memory = memory
	p.extents = make([]extent, (p.skew()+uint64(len(memory))+extentSize-1)/extentSize)
	forbidHugePages(memory)
}

// skew is where the bitmap begins in its first extent.
func (p *pages) skew() uint64 { return uint64(uintptr(unsafe.Pointer(&p.memory[0])) % extentSize) }

func (p *pages) extentOf(offset uint64) int { return int((p.skew() + offset) / extentSize) }

// mark returns the word and the bit that say whether the page at offset was written while sparse.
func (p *pages) mark(offset uint64) (word *atomic.Uint32, bit uint32) {
	page := (p.skew() + offset) % extentSize / pageSize
	return &p.extents[p.extentOf(offset)].written[page/32], 1 << (page % 32)
}

// blank reports whether the page at offset is known to be zero. Reading it would take a fault.
func (p *pages) blank(offset uint64) bool {
	word, bit := p.mark(offset)
	return word.Load()&bit == 0 && p.phase.Load() == sparse
}

// touch faults in the page at offset for writing, and changes no bit.
// The load with which a write begins would map the zero page, and the store would fault again.
func (p *pages) touch(offset uint64) {
	atomic.OrUint64((*uint64)(unsafe.Pointer(&p.memory[offset&^7])), 0)
}

// writeSparse readies the page at offset of a sparse bitmap for a write.
func (p *pages) writeSparse(offset uint64) {
	if word, bit := p.mark(offset); word.Load()&bit == 0 && word.Or(bit)&bit == 0 {
		p.touch(offset)
		if p.written.Add(1)*denseShare*pageSize >= uint64(len(p.memory)) {
			p.becomeDense()
		}
	}
}

func (p *pages) becomeDense() {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.phase.Load() != sparse:
	case allowHugePages(p.memory):
		p.phase.Store(collapsing)
	default:
		for i := range p.extents {
			p.extents[i].tries.Store(maxTries)
		}
		p.phase.Store(settled)
	}
}

// makeHuge tries to put an extent on a huge page, and reports whether that was still to do.
func (p *pages) makeHuge(index int) bool {
	tries, start := &p.extents[index].tries, index*extentSize-int(p.skew())
	if start < 0 || start+extentSize > len(p.memory) || tries.Load() >= maxTries {
		return false
	}
	tries.Add(1)
	// The fault is enough unless the extent has small pages, even just the zero page that a lookup left.
	p.touch(uint64(start))
	if busy := collapse(p.memory[start:][:extentSize]); !busy {
		tries.Store(maxTries)
	}
	return true
}

// collapseNext collapses one of the extents that were written while sparse. It then rests
// for a quarter of the time that took. With no rest, a batch of adds would wait for every
// extent. With a longer one, the adds would fault in more small pages only to have them copied.
func (p *pages) collapseNext() {
	if p.phase.Load() != collapsing || !p.mu.TryLock() {
		return
	}
	defer p.mu.Unlock()
	start := time.Now()
	if start.Before(p.restUntil) {
		return
	}
	for ; p.unchecked < len(p.extents); p.unchecked++ {
		if p.extents[p.unchecked].used() && p.makeHuge(p.unchecked) {
			p.restUntil = start.Add(time.Since(start) * 5 / 4)
			return
		}
	}
	p.phase.Store(settled)
}

func (e *extent) used() bool {
	for i := range e.written {
		if e.written[i].Load() != 0 {
			return true
		}
	}
	return false
}

// firstPage returns as much of data, which belongs at offset, as lies in one page.
func firstPage(data []byte, offset uint64) []byte {
	return data[:min(len(data), int(pageSize-offset%pageSize))]
}

// read copies the bitmap from offset into all of buffer.
func (p *pages) read(buffer []byte, offset uint64) {
	for len(buffer) > 0 && p.phase.Load() == sparse {
		part := firstPage(buffer, offset)
		if p.blank(offset) {
			clear(part)
		} else {
			copy(part, p.memory[offset:])
		}
		buffer, offset = buffer[len(part):], offset+uint64(len(part))
	}
	copy(buffer, p.memory[offset:])
}

// write stores data at offset, but for its pages of zeros, which would take memory for nothing.
func (p *pages) write(data []byte, offset uint64, mode storeMode) (changed bool) {
	for len(data) > 0 {
		part := firstPage(data, offset)
		if !bytes.Equal(part, zeroPage[:len(part)]) {
			p.prepare(part, offset)
			changed = store(p.memory[offset:], part, mode) || changed
		}
		data, offset = data[len(part):], offset+uint64(len(part))
	}
	p.collapseNext()
	return changed
}

// prepare readies the page that is to hold part.
func (p *pages) prepare(part []byte, offset uint64) {
	if p.phase.Load() == sparse {
		if len(part)-bytes.Count(part, zeroPage[:1]) <= crowdedBytes {
			p.writeSparse(offset)
			return
		}
		p.becomeDense()
	}
	p.makeHuge(p.extentOf(offset))
}

// prepareAdds readies the pages that the wanted hashes probe, in a mapped bitmap that has not settled.
func (l *Layer) prepareAdds(run []Hash, wanted uint64) {
	p, span := &l.mapping.pages, l.span()
	for ; wanted != 0 && p.phase.Load() == sparse; wanted &= wanted - 1 {
		h := run[bits.TrailingZeros64(wanted)]
		for probe := range uint64(l.probes) {
			if l.layout == RedisBloom {
				p.writeSparse(h.flatBit(probe, span) / 8)
			} else {
				p.writeSparse(h.block(probe, span) * blockBytes)
				h = h.remix()
			}
		}
	}
	p.collapseNext()
}
