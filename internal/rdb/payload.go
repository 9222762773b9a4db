package rdb

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/filter/layer"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
)

const (
	// payloadVersion is Redis 5's, which every later Redis and Valkey restores.
	payloadVersion = 9
	trailerBytes   = 2 + checksumBytes
)

var (
	redisBloomID = newModuleID(FilterType, filterVersion)
	// nativeID marks a filter in bloomd's layout, which Redis then refuses. Its fields
	// are strings: the header of a dump in the Native format, and each layer's bitmap.
	nativeID = newModuleID("bloomd-BF", 1)
)

// ErrChecksum is the error for what is not a whole payload.
var ErrChecksum = errors.New("the payload's checksum is wrong")

// A Payload is a filter as DUMP gives it, checked from end to end.
type Payload struct {
	Description stack.Description
	value       []byte // without the trailer
}

// ParsePayload checks a payload, and keeps a reference to it. It takes any RDB
// version: Redis's and Valkey's differ, and a module's value is the same in all.
func ParsePayload(data []byte) (*Payload, error) {
	if len(data) < trailerBytes {
		return nil, ErrChecksum
	}
	covered := data[:len(data)-checksumBytes]
	p := &Payload{value: data[:len(data)-trailerBytes]}
	version, stored := binary.LittleEndian.Uint16(data[len(p.value):]), binary.LittleEndian.Uint64(data[len(covered):])
	// A checksum of 0 stands for none. With no version either, zeros have replaced the payload's end.
	if stored == 0 && version == 0 || stored != 0 && stored != updateChecksum(0, covered) {
		return nil, ErrChecksum
	}
	var err error
	// The bits are decompressed once here, so that Pieces cannot fail.
	if p.Description, err = p.read(func(dump.Piece) {}); err != nil {
		return nil, err
	}
	return p, nil
}

// Describe returns what a payload claims to hold, without a look at its bits or its checksum.
func Describe(data []byte) (stack.Description, error) {
	return (&Payload{value: data[:max(len(data)-trailerBytes, 0)]}).read(nil)
}

// Pieces yields the filter's bits in order. A piece lies within one layer, and is valid until the next.
func (p *Payload) Pieces(yield func(dump.Piece) bool) {
	wanted := true
	_, _ = p.read(func(piece dump.Piece) { wanted = wanted && yield(piece) }) // ParsePayload has read the same bytes without an error
}

func (p *Payload) read(put func(dump.Piece)) (d stack.Description, err error) {
	in := &input{buffer: p.value}
	kind := in.byte()
	if kind == opKeyMetadata {
		in.skipKeyMetadata()
		kind = in.byte()
	}
	if kind != typeModule && in.err == nil {
		return d, badData("the value is not a Bloom filter, which is all that bloomd holds")
	}
	switch id := moduleID(in.length()); {
	case id == nativeID:
		d, err = in.native(put)
	case id.name() == FilterType:
		d, err = in.redisBloom(id, put)
	default:
		err = badData("the value is of the type %s, and bloomd holds only %s", id.name(), FilterType)
	}
	if err == nil && in.has(1) {
		in.malformed()
	}
	if in.err != nil {
		err = in.err
	}
	return d, err
}

func (in *input) native(put func(dump.Piece)) (stack.Description, error) {
	in.expect(fieldString)
	plan, err := dump.ParseHeader(in.text(dump.MaxPieceSize))
	if err != nil {
		return stack.Description{}, fmt.Errorf("reading the header: %w", err)
	}
	var position uint64
	for _, state := range plan.Description.Layers {
		if in.bitmap(position, put) != state.Bytes {
			in.malformed()
		}
		position += state.Bytes
	}
	in.expect(fieldEnd)
	return plan.Description, nil
}

// PayloadSize returns the size of a filter's payload.
func PayloadSize(d stack.Description) uint64 {
	return uint64(len(appendValue(nil, d, func(buffer []byte, _ int) []byte { return buffer }))) + d.Bytes() + trailerBytes
}

// WritePayload fills room, of PayloadSize, with all of a payload but its checksum. read copies
// the bitmap of the layer with an index in the description. SealPayload must follow, and needs no lock.
func WritePayload(room []byte, d stack.Description, read func(index int, bitmap []byte)) {
	value := appendValue(room[:0], d, func(buffer []byte, index int) []byte {
		end := len(buffer) + int(d.Layers[index].Bytes)
		read(index, buffer[len(buffer):end])
		return buffer[:end]
	})
	binary.LittleEndian.PutUint16(room[len(value):], payloadVersion)
}

// SealPayload fills in a payload's checksum.
func SealPayload(payload []byte) {
	end := len(payload) - checksumBytes
	binary.LittleEndian.PutUint64(payload[end:], updateChecksum(0, payload[:end]))
}

func appendValue(b []byte, d stack.Description, appendBitmap func(buffer []byte, index int) []byte) []byte {
	b = append(b, typeModule)
	if d.Layout != layer.RedisBloom {
		header := dump.NewPlan(d, dump.Native).Header()
		b = append(appendLengths(b, uint64(nativeID), fieldString, uint64(len(header))), header...)
		for i, state := range d.Layers {
			b = appendBitmap(appendLengths(b, fieldString, state.Bytes), i)
		}
		return append(b, fieldEnd)
	}
	header, layers := dump.ToRedisBloom(d)
	b = appendLengths(b, uint64(redisBloomID))
	b = appendUnsigned(b, header.Items, uint64(header.Layers), uint64(header.Options), uint64(header.Expansion))
	for i, l := range layers {
		b = appendDouble(appendUnsigned(b, l.Capacity), l.ErrorRate)
		b = appendDouble(appendUnsigned(b, uint64(l.Hashes)), l.BitsPerItem)
		b = appendUnsigned(b, l.Bits, uint64(l.Log2Bits))
		b = appendBitmap(appendLengths(b, fieldString, l.Bytes), i)
		b = appendUnsigned(b, l.Items)
	}
	return append(b, fieldEnd)
}

func appendUnsigned(b []byte, values ...uint64) []byte {
	for _, value := range values {
		b = appendLengths(b, fieldUnsigned, value)
	}
	return b
}

func appendDouble(b []byte, value float64) []byte {
	return binary.LittleEndian.AppendUint64(append(b, fieldDouble), math.Float64bits(value))
}

func appendLengths(b []byte, lengths ...uint64) []byte {
	for _, length := range lengths {
		switch {
		case length < 1<<6:
			b = append(b, byte(length))
		case length < 1<<14:
			b = append(b, length14|byte(length>>8), byte(length))
		case length <= math.MaxUint32:
			b = binary.BigEndian.AppendUint32(append(b, length32), uint32(length))
		default:
			b = binary.BigEndian.AppendUint64(append(b, length64), length)
		}
	}
	return b
}
