package stack

import (
	"github.com/bloomd-io/bloomd/internal/filter/layer"
	"github.com/bloomd-io/bloomd/internal/wire"
)

// PackBytes is the room that [Stack.Pack] needs.
const PackBytes = 16 << 10

// Pack passes emit the effects that were just recorded, for a copy that is sent them over a network. Where they are only
// adds, it does so in parts that [Stack.Apply] takes one by one, with packed probes for the layers that allow those.
func (s *Stack) Pack(effects []byte, buffer *[PackBytes]byte, emit func([]byte)) {
	if !SkipAdds(wire.NewReader(effects)) {
		emit(effects)
		return
	}
	const largestAdd = 32 + layer.RunLength*hashBytes
	part := buffer[:0]
	for r := wire.NewReader(effects); r.Uint() == effectAdd; {
		if len(part) > PackBytes-largestAdd {
			emit(append(part, EndOfEffects))
			part = buffer[:0]
		}
		l, n := s.Level(r.Uint()), r.Uint()
		if hashes := r.Bytes(n * hashBytes); l.PackedBytes() > 0 {
			part = l.Pack(wire.AppendUints(part, effectPacked, l.number, n), hashes)
		} else {
			part = append(wire.AppendUints(part, effectAdd, l.number, n), hashes...)
		}
	}
	emit(append(part, EndOfEffects))
}

func (l *Level) applyPacked(r *wire.Reader, w *Writer) error {
	var buffer [layer.RunLength]layer.Hash
	run := buffer[:r.UintTo(layer.RunLength)]
	packed := r.Bytes(uint64(len(run) * l.PackedBytes()))
	if r.Err() != nil || l.PackedBytes() == 0 || !l.Unpack(run, packed) {
		return errEffect
	}
	l.applyRun(run, w)
	return nil
}
