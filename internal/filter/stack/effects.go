package stack

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"slices"

	"github.com/bloomd-io/bloomd/internal/filter/layer"
	"github.com/bloomd-io/bloomd/internal/wire"
)

// An effect records the outcome of one change to a stack. Applying it makes no
// decision, so it gives the same counts and layers even on bits that a snapshot
// copied later. Each is its code and then its fields; the codes are stored.
const (
	// EndOfEffects closes the effects that Apply reads.
	EndOfEffects = iota
	effectLayer  // a layer's state, as in a Description
	effectAdd    // layer number, n from 1 to 64, n hashes of 16 bytes: set their bits and count n
	effectBits   // layer number, offset, length, bytes within one chunk: set these bits
	effectCounts // layer number, count, carried
	effectRetire // layer number: drop the layers below it
	effectOpened // layer number, when its generation opened
	effectPacked // as effectAdd, with packed probes (see layer.Pack). Only mirrors are sent it
)

const hashBytes = 16

var errEffect = errors.New("an effect does not fit its filter")

func (w *Writer) recordLayer(state LayerState, params Params) {
	if w.markChanged() {
		w.Effects = state.append(append(w.Effects, effectLayer), params)
	}
}

func (w *Writer) recordAdd(l *Level, run []layer.Hash, written uint64) {
	if written != 0 && w.markChanged() {
		w.appendAdd(l, run, written)
	}
}

func (w *Writer) appendAdd(l *Level, run []layer.Hash, written uint64) {
	l.MarkRun(run, written)
	n := bits.OnesCount64(written)
	effects := wire.AppendUints(w.Effects, effectAdd, l.number, uint64(n))
	w.Effects = slices.Grow(effects, n*hashBytes)[:len(effects)+n*hashBytes]
	for to := w.Effects[len(effects):]; written != 0; written &= written - 1 {
		h := run[bits.TrailingZeros64(written)]
		binary.LittleEndian.PutUint64(to[8:], h.B)
		binary.LittleEndian.PutUint64(to, h.A)
		to = to[hashBytes:]
	}
}

// recordBits records a part of one chunk as it now stands.
func (w *Writer) recordBits(l *Level, offset uint64, size int) {
	if w.markChanged() {
		l.MarkChunk(offset / layer.ChunkSize)
		effects := wire.AppendUints(w.Effects, effectBits, l.number, offset, uint64(size))
		w.Effects = slices.Grow(effects, size)[:len(effects)+size]
		l.Read(w.Effects[len(effects):], offset)
	}
}

// AppendBits appends all that [Stack.Apply] reads to set the bits of data, which lie within one chunk, in a copy of the layer.
func (l *Level) AppendBits(effects []byte, offset uint64, data []byte) []byte {
	return append(append(wire.AppendUints(effects, effectBits, l.number, offset, uint64(len(data))), data...), EndOfEffects)
}

func (w *Writer) recordCounts(l *Level) {
	if w.markChanged() {
		w.Effects = wire.AppendUints(w.Effects, effectCounts, l.number, l.count, l.state().Carried)
	}
}

func (w *Writer) recordRetire(kept *Level) {
	if w.markChanged() {
		w.Effects = wire.AppendUints(w.Effects, effectRetire, kept.number)
	}
}

func (w *Writer) recordOpened(l *Level) {
	if w.markChanged() {
		w.Effects = wire.AppendUints(w.Effects, effectOpened, l.number, uint64(l.window.opened))
	}
}

// Apply repeats recorded effects, up to EndOfEffects. It records nothing, but marks changed chunks.
func (s *Stack) Apply(r *wire.Reader, w *Writer) error {
	for {
		code := r.Uint()
		if code == EndOfEffects {
			return r.Err()
		}
		if err := s.apply(code, r, w); err != nil {
			return fmt.Errorf("effect %d: %w", code, err)
		}
	}
}

// SkipAdds reads effects up to EndOfEffects, and reports whether they only add to layers that exist.
// Those may be applied while lookups run.
func SkipAdds(r *wire.Reader) bool {
	for {
		if code := r.Uint(); code != effectAdd {
			return code == EndOfEffects && r.Err() == nil
		}
		r.Uint()
		r.Bytes(r.UintTo(layer.RunLength) * hashBytes)
	}
}

func (s *Stack) apply(code uint64, r *wire.Reader, w *Writer) error {
	if code == effectLayer {
		state, err := readLayerState(r, s.Params())
		if err != nil {
			return err
		}
		if state.Number != s.newest.Load().number+1 {
			return errEffect
		}
		return s.Extend(state, w)
	}

	l := s.Level(r.Uint())
	if l == nil {
		return errEffect
	}
	switch code {
	case effectAdd:
		l.applyAdd(r.Bytes(r.UintTo(layer.RunLength)*hashBytes), w)
	case effectPacked:
		return l.applyPacked(r, w)
	case effectBits:
		offset := r.UintTo(l.Shape().Bytes - 1)
		l.Or(r.Bytes(r.UintTo(min(l.Shape().Bytes-offset, layer.ChunkSize-offset%layer.ChunkSize))), offset)
		l.MarkChunk(offset / layer.ChunkSize)
	case effectCounts:
		l.count = r.Uint()
		if carried := r.UintTo(l.count); l.window != nil {
			l.window.carried = carried
		}
	case effectRetire:
		s.retireBelow(l, w)
	case effectOpened:
		if opened := r.UintTo(maxOpened); l.window != nil {
			l.window.opened = int64(opened)
		}
	default:
		return errEffect
	}
	return r.Err()
}

func (l *Level) applyAdd(hashes []byte, w *Writer) {
	var buffer [layer.RunLength]layer.Hash
	run := buffer[:len(hashes)/hashBytes]
	for i := range run {
		run[i] = layer.Hash{A: binary.LittleEndian.Uint64(hashes), B: binary.LittleEndian.Uint64(hashes[8:])}
		hashes = hashes[hashBytes:]
	}
	l.applyRun(run, w)
}

func (l *Level) applyRun(run []layer.Hash, w *Writer) {
	if len(run) == 0 {
		return
	}
	all := layer.All(len(run))
	l.Prefetch(run, all, true)
	if !w.Unmarked {
		l.MarkRun(run, all)
	}
	l.AddRun(run, all)
	l.count += uint64(len(run))
}

// SetBits sets the bits of data at an offset in the layer, as when a dump is loaded.
func (l *Level) SetBits(data []byte, offset uint64, w *Writer) {
	for len(data) > 0 {
		size := min(len(data), int(layer.ChunkSize-offset%layer.ChunkSize))
		if w.or(l, data[:size], offset) {
			w.recordBits(l, offset, size)
		}
		data, offset = data[size:], offset+uint64(size)
	}
}

// RaiseCount makes the layer's count at least count.
func (l *Level) RaiseCount(count uint64, w *Writer) {
	if count > l.count {
		l.count = count
		w.recordCounts(l)
	}
}
