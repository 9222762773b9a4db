package layer

import "math/bits"

// ChunkSize is the unit in which changes to a bitmap are tracked and stored.
const ChunkSize = 32 << 10

// dirtyWord returns the word that holds a chunk's mark, at bit chunk%32.
func (l *Layer) dirtyWord(chunk uint64) *uint32 {
	if l.mapping == nil {
		return &l.dirty
	}
	if l.mapping.dirty == nil {
		l.mapping.dirty = make([]uint32, l.size()/ChunkSize/32+1)
	}
	return &l.mapping.dirty[chunk/32]
}

// MarkChunk notes that a chunk has changed.
func (l *Layer) MarkChunk(chunk uint64) { *l.dirtyWord(chunk) |= 1 << (chunk % 32) }

// MarkRun notes that the chunks probed by some hashes of a run have changed.
func (l *Layer) MarkRun(run []Hash, which uint64) {
	span, probes := l.span(), uint64(l.probes)
	for ; which != 0; which &= which - 1 {
		h := run[bits.TrailingZeros64(which)]
		if l.layout == RedisBloom {
			for probe := range probes {
				l.MarkChunk(h.flatBit(probe, span) / (ChunkSize * 8))
			}
			continue
		}
		l.MarkChunk(h.block(0, span) / (ChunkSize / blockBytes))
		for region := uint64(1); region < probes; region++ {
			h = h.remix()
			l.MarkChunk(h.block(region, span) / (ChunkSize / blockBytes))
		}
	}
}

// TakeChunk finds the first changed chunk at or after from, and clears its mark.
func (l *Layer) TakeChunk(from uint64) (chunk uint64, ok bool) {
	for chunk = from; chunk*ChunkSize < l.size(); chunk += 32 - chunk%32 {
		word := l.dirtyWord(chunk)
		if rest := *word >> (chunk % 32); rest != 0 {
			chunk += uint64(bits.TrailingZeros32(rest))
			*word &^= 1 << (chunk % 32)
			return chunk, true
		}
	}
	return 0, false
}

// ReadChunk copies a chunk into a buffer of ChunkSize, as it is stored, and returns its size.
// A layer that is still a list gives its probes, 8 little-endian bytes each, which are less than any bitmap.
func (l *Layer) ReadChunk(chunk uint64, buffer []byte) int {
	if list := l.list(); list != nil {
		return len(list.append(buffer[:0]))
	}
	return l.Read(buffer, chunk*ChunkSize)
}

// LoadChunk is [Layer.Load] for what ReadChunk gave. It reports false if that does not fit the layer.
func (l *Layer) LoadChunk(chunk uint64, data []byte) bool {
	switch {
	case chunk > (l.size()-1)/ChunkSize:
		return false
	case uint64(len(data)) == min(l.size()-chunk*ChunkSize, ChunkSize):
		l.Load(data, chunk*ChunkSize)
		return true
	}
	list := parseList(data, l.size()/blockBytes)
	if list == nil || l.list() != &emptyList {
		return false
	}
	l.setAddress(list.address())
	return true
}
