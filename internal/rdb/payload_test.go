package rdb

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/filter/layer"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// A recordedPayload is the sample "grown" as a real server gave it.
type recordedPayload struct {
	From    string
	Payload []byte // DUMP's, without compression
	Header  []byte // BF.SCANDUMP's first chunk
	Refusal string
}

func recordedPayloads(t testing.TB) []recordedPayload {
	return harness.ReadLines[recordedPayload](t, "internal/rdb/testdata/payloads.jsonl")
}

func payloadOf(s *stack.Stack) []byte {
	d, levels := s.Describe(), s.Levels()
	payload := make([]byte, PayloadSize(d))
	WritePayload(payload, d, func(index int, bitmap []byte) { levels[index].Read(bitmap, 0) })
	SealPayload(payload)
	return payload
}

func restore(t testing.TB, data []byte) (*stack.Stack, error) {
	p, err := ParsePayload(data)
	if err != nil {
		return nil, err
	}
	var bits []byte
	for piece := range p.Pieces {
		bits = append(bits[:piece.Position], piece.Data...)
	}
	return build(t, p.Description, bits), nil
}

func TestPayloadsAndHeadersOfRealServersAreRead(t *testing.T) {
	for _, recorded := range recordedPayloads(t) {
		t.Run(recorded.From, func(t *testing.T) {
			s, err := restore(t, recorded.Payload)
			plan, headerErr := dump.ParseHeader(recorded.Header)
			for _, err := range []error{err, headerErr} {
				if (err == nil) != (recorded.Refusal == "") || err != nil && !strings.Contains(err.Error(), recorded.Refusal) {
					t.Fatalf("want the refusal %q, got %v", recorded.Refusal, err)
				}
			}
			if err != nil {
				return
			}
			checkSample(t, samples[0], s)
			if !reflect.DeepEqual(plan.Description, s.Describe()) {
				t.Errorf("the header says %+v, and the payload %+v", plan.Description, s.Describe())
			}
			value := func(payload []byte) []byte { return payload[:len(payload)-trailerBytes] }
			if !strings.Contains(recorded.From, "expansion 0") && !bytes.Equal(value(payloadOf(s)), value(recorded.Payload)) {
				t.Errorf("it is written back as %x", payloadOf(s))
			}
		})
	}
}

func TestDragonflysHeaderIsNamed(t *testing.T) {
	if _, err := dump.ParseHeader([]byte("\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x40")); !errors.Is(err, dump.ErrDragonfly) {
		t.Error(err)
	}
}

func filled(t rapid.TB, params stack.Params, items int) *stack.Stack {
	s, w := new(stack.Stack), &stack.Writer{Now: 1}
	if err := s.Init(params, w); err != nil {
		t.Fatal(err)
	}
	if _, err := stack.Add(s, harness.Items("item", items), nil, w); err != nil && !errors.Is(err, stack.ErrFull) {
		t.Fatal(err)
	}
	return s
}

func TestAnyFilterSurvivesItsPayload(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		params := stack.Params{
			ErrorRate: rapid.SampledFrom([]float64{0.25, 0.01, 1e-9}).Draw(r, "rate"),
			Capacity:  rapid.SampledFrom([]uint64{1, 40, 15_000, 1_000_000}).Draw(r, "capacity"),
			Expansion: rapid.Uint32Range(0, 3).Draw(r, "expansion"),
			Layout:    rapid.SampledFrom([]layer.Layout{layer.Blocked, layer.RedisBloom}).Draw(r, "layout"),
		}
		if params.Layout == layer.Blocked && rapid.Bool().Draw(r, "window") {
			params.Window = time.Hour
		}
		s := filled(r, params, rapid.IntRange(0, 200).Draw(r, "items"))
		payload := payloadOf(s)
		restored, err := restore(t, payload)
		if err != nil || !reflect.DeepEqual(restored.Describe(), s.Describe()) || !bytes.Equal(payloadOf(restored), payload) {
			r.Fatalf("it came back changed, or: %v", err)
		}
	})
}

func TestADamagedPayloadIsRefused(t *testing.T) {
	whole := recordedPayloads(t)[0].Payload
	for i := range whole {
		damaged := slices.Clone(whole)
		damaged[i] ^= 1 << (i % 8)
		if _, err := ParsePayload(damaged); !errors.Is(err, ErrChecksum) {
			t.Errorf("a flip in byte %d gave %v", i, err)
		}
		if _, err := ParsePayload(sealed(whole[:min(i, len(whole)-trailerBytes-1)])); !errors.Is(err, dump.ErrBadData) {
			t.Errorf("a value of %d bytes gave %v", i, err)
		}
	}
}

// A file that was torn may end in zeros, and 0 also stands for "no checksum".
func TestAPayloadThatEndsInZerosIsRefused(t *testing.T) {
	for _, layout := range []layer.Layout{layer.Blocked, layer.RedisBloom} {
		whole := payloadOf(filled(t, stack.Params{Layout: layout, ErrorRate: 0.01, Capacity: 100}, 100))
		for kept := range len(whole) - trailerBytes - 1 {
			if _, err := ParsePayload(slices.Concat(whole[:kept], make([]byte, len(whole)-kept))); err == nil {
				t.Fatalf("%v: a payload with %d of its %d bytes was taken", layout, kept, len(whole))
			}
		}
	}
}

func TestAPayloadOfARedisThatComputesNoChecksumsIsTaken(t *testing.T) {
	payload := recordedPayloads(t)[0].Payload
	clear(payload[len(payload)-checksumBytes:])
	if _, err := ParsePayload(payload); err != nil {
		t.Error(err)
	}
}

func TestACompressedHeaderIsRefusedByItsClaimedSize(t *testing.T) {
	const matches = 100_000 // 300 kB that expand to 26 MB
	packed := "\x00x" + strings.Repeat("\xe0\xff\x00", matches)
	value := append(appendLengths([]byte{typeModule}, uint64(nativeID), fieldString), encodingLZF)
	value = append(appendLengths(value, uint64(len(packed)), 1+matches*lzfLongestMatch), packed...)
	if _, err := Describe(sealed(value)); err == nil || !strings.Contains(err.Error(), "claims 26400001 bytes") {
		t.Error(err)
	}
}

func sealed(value []byte) []byte {
	payload := slices.Concat(value, []byte{payloadVersion, 0}, make([]byte, checksumBytes))
	SealPayload(payload)
	return payload
}

// FuzzPayload seals each input with a good checksum. What is taken must be a filter that can be stored and read again.
func FuzzPayload(f *testing.F) {
	payloads := [][]byte{payloadOf(filled(f, stack.Defaults, 3)), payloadOf(filled(f, stack.Params{ErrorRate: 0.1, Capacity: 3, Window: time.Hour}, 2))}
	for _, recorded := range recordedPayloads(f) {
		payloads = append(payloads, recorded.Payload)
	}
	for _, payload := range payloads {
		f.Add(payload[:len(payload)-trailerBytes])
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		s, err := restore(t, sealed(value))
		if err != nil {
			return
		}
		if _, err := s.AddOne("item", &stack.Writer{Now: 1, Overfill: true}); err == nil && !s.ContainsOne("item", 0) {
			t.Fatal("the restored filter denies an item")
		}
		if _, err := ParsePayload(payloadOf(s)); err != nil && s.Count() < stack.MaxCount {
			t.Fatal(err)
		}
	})
}
