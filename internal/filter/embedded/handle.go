package embedded

import (
	"sync/atomic"
	"unsafe"

	"github.com/bloomd-io/bloomd/internal/filter/stack"
)

// A Handle refers to a Filter. Encoders copy the structs that they are given,
// so the public types hold a Handle, which can be copied, and not the Filter with its lock.
// The zero Handle makes its Filter on first use.
type Handle struct {
	filter unsafe.Pointer // a *Filter, set once; an atomic.Pointer may not be copied
}

// New returns a handle to an empty filter.
func New(params stack.Params) (Handle, error) {
	f := new(Filter)
	if err := f.reset(params); err != nil {
		return Handle{}, err
	}
	return Handle{unsafe.Pointer(f)}, nil
}

func (h *Handle) load() *Filter { return (*Filter)(atomic.LoadPointer(&h.filter)) }

// Get returns the filter, which a zero Handle first makes from defaults.
func (h *Handle) Get(defaults *stack.Params) *Filter {
	if f := h.load(); f != nil {
		return f
	}
	return h.create(defaults)
}

func (h *Handle) create(defaults *stack.Params) *Filter {
	created, err := New(*defaults)
	if err != nil {
		panic(err) // Defaults are valid, and too small to be refused memory.
	}
	atomic.CompareAndSwapPointer(&h.filter, nil, created.filter)
	return h.load()
}

// Contains reports whether the filter may hold item. It is a method of the
// Handle so that the public methods are small enough to be inlined.
func (h *Handle) Contains(item string) bool {
	f := h.load()
	if f == nil {
		return false
	}
	s := f.stack()
	if only := s.Only(); only != nil && only.Tuned() {
		return only.ContainsItem(item)
	}
	return s.ContainsOne(item, now(s))
}
