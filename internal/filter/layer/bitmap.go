package layer

import (
	"encoding/binary"
	"fmt"
	"runtime"
	"sync/atomic"
	"unsafe"

	"github.com/bloomd-io/bloomd/internal/collector"
)

const (
	// Larger bitmaps are mapped outside the Go heap. Allocating one then takes no time, only the
	// pages in use take memory, and its size does not raise the garbage collector's target.
	maxHeapBytes = 32 * ChunkSize

	// The garbage collector cannot see mapped memory. So a collection is started each time that this
	// much has been mapped since the last, or half of all mapped memory if that is more.
	collectAfterBytes = 256 << 20
)

var mappedBytes, mappedSinceCollection atomic.Int64

// A mapping is a large bitmap's memory, returned when the collector finds it unused.
type mapping struct {
	pages
	cleanup runtime.Cleanup
	dirty   []uint32 // a bit per changed chunk, made on first use
}

func allocate(shape Shape) (*uint64, *mapping, error) {
	if shape.startsAsList() {
		return emptyList.address(), nil, nil
	}
	words := (shape.Bytes + 7) / 8
	if shape.Bytes <= maxHeapBytes {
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
	collector.Mapped(size)
	mapped := new(mapping)
	mapped.init(memory)
	mapped.cleanup = runtime.AddCleanup(mapped, free, memory)
	return (*uint64)(unsafe.Pointer(&memory[0])), mapped, nil
}

func free(memory []byte) {
	mappedBytes.Add(-int64(len(memory)))
	unmapMemory(memory)
	collector.Mapped(-int64(len(memory)))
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

// StartSmall gives each extent of an empty bitmap a small page, so that the extents become huge pages one by one.
// It is for a bitmap that takes adds while it is being loaded: each would otherwise fault in 2 MiB.
func (l *Layer) StartSmall() {
	for offset := uint64(0); l.mapping != nil && offset < l.size(); offset += extentSize {
		l.mapping.writeSparse(offset)
	}
	runtime.KeepAlive(l)
}

// Released reports whether Release was called.
func (l *Layer) Released() bool { return l.address() == nil }

func (l *Layer) size() uint64 { return l.geometry.shape.Bytes }

// words returns the bitmap of a layer that is not listed.
func (l *Layer) words() []uint64 { return unsafe.Slice(l.first, (l.size()+7)/8) }

// bytes is [Layer.view] as bytes. That is also the stored form, since bloomd runs only on little-endian machines.
func (l *Layer) bytes() []byte { return asBytes(l.view())[:l.size()] }

func asBytes(words []uint64) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&words[0])), 8*len(words))
}

// Read copies the bitmap from offset into buffer, and returns how much there was.
// Adds may go on: the copy has the bits of earlier ones, and perhaps some of theirs.
func (l *Layer) Read(buffer []byte, offset uint64) int {
	defer runtime.KeepAlive(l)
	size := int(min(uint64(len(buffer)), l.size()-offset))
	if list := l.list(); list != nil {
		list.read(buffer[:size], offset)
		return size
	}
	bitmap := l.bytes()[offset:]
	if l.mapping != nil {
		l.mapping.read(buffer[:size], offset)
		return size
	}
	// On the Go heap, the race detector would object to a plain copy.
	clear(buffer[:size])
	store(buffer, bitmap[:size], unite)
	return size
}

// Load fills an empty part of a layer that is not yet in use. Different parts may be loaded at the same time.
func (l *Layer) Load(data []byte, offset uint64) { l.write(data, offset, overwrite) }

// Or sets the bits of data at offset, and reports whether any was new. Lookups
// may run meanwhile: they see each word before or after, and either is right.
func (l *Layer) Or(data []byte, offset uint64) (changed bool) { return l.write(data, offset, unite) }

type storeMode uint8

const (
	overwrite storeMode = iota
	unite
)

func (l *Layer) write(data []byte, offset uint64, mode storeMode) (changed bool) {
	defer runtime.KeepAlive(l)
	if l.list() == &emptyList && uint64(len(data)) == l.size() {
		if list := listOf(data); list != nil {
			l.setAddress(list.address())
			return list != &emptyList
		}
	}
	l.expand()
	if bitmap := l.bytes()[offset:][:len(data)]; l.mapping == nil {
		return store(bitmap, data, mode)
	}
	return l.mapping.write(data, offset, mode)
}

//go:norace
func store(bitmap, data []byte, mode storeMode) (changed bool) {
	if mode == overwrite {
		return copy(bitmap, data) > 0
	}
	var missing uint64
	bitmap = bitmap[:len(data)]
	for i := 0; i <= len(data)-8; i += 8 {
		old, word := binary.NativeEndian.Uint64(bitmap[i:i+8]), binary.NativeEndian.Uint64(data[i:i+8])
		binary.NativeEndian.PutUint64(bitmap[i:i+8], old|word)
		missing |= word &^ old
	}
	for i := len(data) &^ 7; i < len(data); i++ {
		missing |= uint64(data[i] &^ bitmap[i])
		bitmap[i] |= data[i]
	}
	return missing != 0
}
