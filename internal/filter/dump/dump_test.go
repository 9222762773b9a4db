package dump

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/bloomd-io/bloomd/internal/filter/layer"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
)

func describe(t testing.TB, params stack.Params) (*stack.Stack, stack.Description) {
	t.Helper()
	s, w := new(stack.Stack), &stack.Writer{Now: 1}
	if err := s.Init(params, w); err != nil {
		t.Fatal(err)
	}
	if _, err := stack.Add(s, strings.Fields("a b c d e f g"), nil, w); err != nil {
		t.Fatal(err)
	}
	return s, s.Describe()
}

func TestRedisBloomHeadersThatLieAreRefused(t *testing.T) {
	_, description := describe(t, stack.Params{ErrorRate: 0.01, Capacity: 100, Expansion: 2, Layout: layer.RedisBloom})
	good := NewPlan(description, RedisBloom).Header()
	type field struct {
		offset, size int
		value        uint64
	}
	for _, lie := range []struct {
		reason string
		fields []field
	}{
		{"header says 9", []field{{0, 8, 9}}},
		{"bad data", []field{{8, 4, 1 << 31}}},
		{"32-bit hash", []field{{12, 4, 1}}},
		{"power-of-two", []field{{12, 4, 4}}},
		{"unknown options", []field{{12, 4, 21}}},
		{"contradict", []field{{20, 8, 1 << 40}}},
		{"does not fit 100 items", []field{{20, 8, 1 << 40}, {28, 8, 1 << 43}}},
		{"out of range", []field{{20, 8, 0}, {28, 8, 0}}},
		{"error rate", []field{{44, 8, math.Float64bits(math.NaN())}}},
		{"does not fit 100 items", []field{{52, 8, math.Float64bits(1e9)}}},
		{"0 hashes", []field{{60, 4, 0}}},
		{"contradict", []field{{60, 4, 1 << 30}}},
		{"does not fit 1000000 items", []field{{64, 8, 1e6}}},
	} {
		header := bytes.Clone(good)
		for _, f := range lie.fields {
			copy(header[f.offset:][:f.size], binary.LittleEndian.AppendUint64(nil, f.value))
		}
		if _, err := ParseHeader(header); !errors.Is(err, ErrBadData) || !strings.Contains(err.Error(), lie.reason) {
			t.Errorf("%v: want %q, got %v", lie.fields, lie.reason, err)
		}
	}
}

func TestAHeaderAloneAllocatesLittle(t *testing.T) {
	description := stack.Description{Params: stack.Params{ErrorRate: 0.01, Capacity: 500_000, Expansion: 1}}
	for number := range uint64(2000) {
		description.Layers = append(description.Layers, stack.LayerState{Shape: layer.Size(500_000, 0.01), Number: number})
	}
	plan := NewPlan(description, Native)
	file := plan.Append(plan.Header(), Piece{Data: []byte{1}})

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	r, err := NewReader(bytes.NewReader(file))
	if err == nil {
		_, err = r.Load()
	}
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, ErrBadData) || allocated > 4<<20 {
		t.Errorf("a claim of %d bytes allocated %d: %v", plan.Size(), allocated, err)
	}
}

func TestAChunkFitsOnlyItsOwnDump(t *testing.T) {
	s, description := describe(t, stack.Defaults)
	own := NewPlan(description, Native)
	chunk := own.Append(nil, own.Take(s, 0, nil))
	other := s.Describe()
	other.Layers[0].Count++
	if _, err := own.Parse(0, chunk); err != nil {
		t.Error(err)
	}
	if _, err := NewPlan(other, Native).Parse(0, chunk); !errors.Is(err, ErrBadData) {
		t.Errorf("another dump took the chunk: %v", err)
	}
}

// FuzzDump seals each input with good checksums, to reach the parsers behind them.
func FuzzDump(f *testing.F) {
	for _, params := range []stack.Params{
		{ErrorRate: 0.01, Capacity: 3, Expansion: 2},
		{ErrorRate: 0.01, Capacity: 10, Window: time.Hour},
		{ErrorRate: 0.01, Capacity: 3, Expansion: 2, Layout: layer.RedisBloom},
	} {
		_, description := describe(f, params)
		f.Add(description.Append(nil), int64(9), make([]byte, 72))
		f.Add(NewPlan(description, WireFormat(params.Layout)).Header(), int64(9), make([]byte, 8))
	}
	f.Fuzz(func(t *testing.T, header []byte, iterator int64, chunk []byte) {
		sealed := func(prefix []byte, kind byte, seed uint32, payload []byte) []byte {
			return frame(prefix, kind, seed, func(b []byte) []byte { return append(b, payload...) })
		}
		for _, header := range [][]byte{header, sealed([]byte(magic+"\x01\x00"), frameDescription, 0, header)} {
			plan, err := ParseHeader(header)
			if err != nil || plan.Size() > 1<<20 {
				continue
			}
			var s stack.Stack
			w := &stack.Writer{Now: 1}
			if err := s.Restore(plan.Description, w); err != nil {
				t.Fatal(err)
			}
			for _, chunk := range [][]byte{chunk, sealed(nil, frameBits, plan.seed(), chunk), sealed(nil, frameCounts, plan.seed(), chunk)} {
				if piece, err := plan.Parse(iterator, chunk); err == nil {
					plan.Put(&s, piece, w)
				}
			}
			w.Overfill = true
			if _, err := s.AddOne("item", w); err == nil && !s.ContainsOne("item", 0) {
				t.Fatal("the loaded filter denies an item")
			}
		}
	})
}
