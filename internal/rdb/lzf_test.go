package rdb

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
)

// expandPlainly is LZF a byte at a time.
func expandPlainly(packed []byte) (out []byte, ok bool) {
	for len(packed) > 0 {
		control := int(packed[0])
		length, size := control>>5, 2
		switch length {
		case 0:
			size = control + 2
		case 7:
			size = 3
		}
		if len(packed) < size {
			return nil, false
		}
		token := packed[:size]
		if packed = packed[size:]; length == 0 {
			out = append(out, token[1:]...)
			continue
		} else if length == 7 {
			length += int(token[1])
		}
		distance := control%32*256 + int(token[size-1]) + 1
		if distance > len(out) {
			return nil, false
		}
		for range length + 2 {
			out = append(out, out[len(out)-distance])
		}
	}
	return out, true
}

func checkExpansion(t *testing.T, packed []byte) {
	want, valid := expandPlainly(packed)
	for _, size := range []int{len(want), len(want) + 1, len(want) / 2} {
		var got []byte
		in := input{buffer: packed}
		in.expand(uint64(len(packed)), uint64(size), func(part []byte) {
			if got = append(got, part...); len(part) == 0 || len(part) > dump.PieceSize || len(got) > size {
				t.Fatalf("a part of %d bytes makes %d of %d", len(part), len(got), size)
			}
		})
		if good := valid && size == len(want); (in.err == nil) != good || good && !bytes.Equal(got, want) {
			t.Fatalf("%d bytes that claim to be %d came to %d: %v", len(want), size, len(got), in.err)
		}
	}
}

func TestMatchesReachAcrossPieces(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var packed []byte
	for range lzfWindow {
		packed = append(packed, 0, byte(random.Uint32()))
	}
	for range 30_000 {
		distance := []int{0, random.IntN(300), lzfWindow - 1}[random.IntN(3)]
		packed = append(packed, 7<<5|byte(distance>>8), byte(random.Uint32()), byte(distance), 0, byte(random.Uint32()))
	}
	checkExpansion(t, packed)
	// Exactly two pieces of zeros.
	checkExpansion(t, slices.Concat([]byte{0, 0, 7 << 5, 255 - 9, 0}, bytes.Repeat([]byte{7 << 5, 256 - 9, 0}, 2*dump.PieceSize/256-1)))
}

func FuzzLZF(f *testing.F) {
	f.Add([]byte("\x02abc\x20\x01\xe0\xff\x00"))
	f.Fuzz(checkExpansion)
}
