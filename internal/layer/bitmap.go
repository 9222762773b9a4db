package layer

import (
	"encoding/binary"
	"fmt"
	"runtime"
	"sync/atomic"
	"unsafe"
)

const (
	// Larger bitmaps live outside the Go heap. There they appear at once, page by
	// page as they are used, and do not let garbage grow to their own size.
	maxHeapBytes = 32 * ChunkSize

	// The collector cannot see mapped memory, so it is prompted after this much, or half of all there is.
	collectAfterBytes = 256 << 20
)

var mappedBytes, mappedSinceCollection atomic.Int64

// A mapping is a large bitmap's memory, returned when the collector finds it unused.
type mapping struct {
	memory  []byte
	cleanup runtime.Cleanup
	dirty   []uint32 // a bit per changed chunk, made on first use
}

func allocate(bytes uint64) (*uint64, *mapping, error) {
	words := (bytes + 7) / 8
	if bytes <= maxHeapBytes {
		// Go aligns an allocation of whole cache lines to a cache line.
		return unsafe.SliceData(make([]uint64, words)), nil, nil
	}
	size := int64(words * 8)
	memory, err := mapMemory(int(size))
	if err != nil {
		return nil, nil, fmt.Errorf("allocating %d bytes: %w", size, err)
	}
	if total := mappedBytes.Add(size); mappedSinceCollection.Add(size) > max(collectAfterBytes, total/2) {
		mappedSinceCollection.Store(0)
		go runtime.GC()
	}
	mapped := &mapping{memory: memory}
	mapped.cleanup = runtime.AddCleanup(mapped, free, memory)
	return (*uint64)(unsafe.Pointer(&memory[0])), mapped, nil
}

func free(memory []byte) {
	mappedBytes.Add(-int64(len(memory)))
	unmapMemory(memory)
}

// Release returns a large bitmap's memory without waiting for the collector.
// Nothing may use the layer, during the call or after it.
func (l *Layer) Release() {
	if mapped := l.mapping; mapped != nil {
		mapped.cleanup.Stop()
		go free(mapped.memory)
	}
	l.first, l.mapping = nil, nil
}

// Released reports whether Release was called.
func (l *Layer) Released() bool { return l.first == nil }

func (l *Layer) size() uint64 { return l.geometry.shape.Bytes }

func (l *Layer) words() []uint64 { return unsafe.Slice(l.first, (l.size()+7)/8) }

// bytes is the bitmap as it is stored: bloomd runs on little-endian machines only.
func (l *Layer) bytes() []byte { return unsafe.Slice((*byte)(unsafe.Pointer(l.first)), l.size()) }

// Read copies the bitmap from offset into buffer, and returns how much there was.
func (l *Layer) Read(buffer []byte, offset uint64) int {
	defer runtime.KeepAlive(l)
	return copy(buffer, l.bytes()[offset:])
}

// Load fills part of a layer that is not yet in use.
func (l *Layer) Load(data []byte, offset uint64) {
	copy(l.bytes()[offset:], data)
	runtime.KeepAlive(l)
}

// Or sets the bits of data at offset, and reports whether any was new. Lookups
// may run meanwhile: they see each word before or after, and either is right.
//
//go:norace
func (l *Layer) Or(data []byte, offset uint64) (changed bool) {
	bitmap := l.bytes()[offset:][:len(data)]
	for ; len(data) >= 8; data, bitmap = data[8:], bitmap[8:] {
		// A needless store would make an untouched page take memory.
		if old, word := binary.NativeEndian.Uint64(bitmap), binary.NativeEndian.Uint64(data); word&^old != 0 {
			binary.NativeEndian.PutUint64(bitmap, old|word)
			changed = true
		}
	}
	for i, b := range data {
		changed = changed || b&^bitmap[i] != 0
		bitmap[i] |= b
	}
	runtime.KeepAlive(l)
	return changed
}
