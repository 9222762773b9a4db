package layer

import (
	"encoding/binary"
	"testing"

	"pgregory.net/rapid"
)

func TestAPackedProbeSetsTheBitsOfItsHash(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		span := rapid.OneOf(rapid.Uint64Range(1, 1<<32), rapid.SampledFrom([]uint64{1, 1 << 16, 1<<16 + 1, 1 << 24, 1<<24 + 1, 1<<32 - 1, 1 << 32})).Draw(t, "span")
		l := Layer{geometry: &geometry{span: span}, probes: 1}
		h := Hash{A: rapid.Uint64().Draw(t, "a"), B: rapid.Uint64().Draw(t, "b")}
		if rapid.Bool().Draw(t, "high") {
			h.A = ^h.A
		}
		encoded := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, h.A), h.B)
		packed, run := l.Pack(nil, append(encoded, encoded...)), make([]Hash, 2)
		if len(packed) != 2*l.PackedBytes() || !l.Unpack(run, packed) {
			t.Fatalf("% x does not unpack", packed)
		}
		for _, got := range run {
			if got.block(0, span) != h.block(0, span) || (got.B^h.B)&allPositions != 0 {
				t.Fatalf("%x became %x", h, got)
			}
		}
	})
}

func TestAPackedProbeOutsideItsLayerIsRefused(t *testing.T) {
	l := Layer{geometry: &geometry{span: 5}, probes: 1}
	if l.Unpack(make([]Hash, 1), []byte{0, 0, 0, 0, 0, 0, 5, 0}) {
		t.Error("block 5 of 5 is taken")
	}
}
