package keyspace

import (
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/bloomd-io/bloomd/internal/filter/layer"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
)

// A name is a key in a database.
type name struct {
	db  uint8
	key string
}

// An entry is a filter under a name. A filter that is replaced or cleared is a new entry.
//
// It holds its filter by value: behind an interface, each of millions of small filters would take
// one more allocation, and each lookup one more cache miss. What is stored of a filter begins
// with its layout, which serves as a type tag, so another kind of filter needs no other format.
type entry struct {
	mu      sync.Mutex
	stack   stack.Stack
	loading atomic.Pointer[loading] // nil once the filter is whole
	id      uint64

	// Guarded by Keyspace.index.
	key      string
	expireAt int64 // Unix milliseconds, or 0
	db       uint8
	dead     bool // it has been deleted or replaced
	mirrored bool // its name has a feed

	// Guarded by mu with index shared, or by index alone.
	stored bool   // a snapshot may hold some of it
	epoch  uint32 // of the last list of changes that it joined
}

func (e *entry) name() name { return name{e.db, e.key} }

// Upper bounds of what a key takes beside its entry. They allow for tables and trees that are partly empty.
const (
	// indexBytes is for its cell, row and place in the order of scans and in the list of changes.
	indexBytes = 72
	// timerBytes is for its expiry timer. Every key is charged for one, so that EXPIRE never fails for lack of memory.
	timerBytes = 32
)

var entryBytes = layer.HeapFootprint(int64(unsafe.Sizeof(entry{})))

// keyOverhead is what a filter with a name takes beside its layers.
func keyOverhead(keyLength int) int64 {
	return entryBytes + layer.HeapFootprint(int64(keyLength)) + indexBytes + timerBytes
}

func (e *entry) overhead() int64 { return keyOverhead(len(e.key)) }

// footprint is what an entry takes of the budget.
func (e *entry) footprint() int64 { return e.overhead() + e.stack.Describe().Footprint() }

// due returns when the entry's window next moves, or 0. A window that is being loaded
// or staged does not move, since its times are converted to this keyspace's clock only at the end.
func (e *entry) due() int64 {
	if !e.stack.Windowed() || e.loading.Load() != nil || e.db == stagingDB {
		return 0
	}
	return e.stack.Due()
}
