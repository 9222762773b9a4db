package dump

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"

	"github.com/bloomd-io/bloomd/internal/layer"
	"github.com/bloomd-io/bloomd/internal/stack"
)

// RedisBloom's first chunk is a redisBloomHeader and a redisBloomLayer for each
// layer, oldest first, little-endian and unpadded. The bare bitmaps follow.
type redisBloomHeader struct {
	Items     uint64
	Layers    uint32
	Options   uint32
	Expansion uint32
}

type redisBloomLayer struct {
	Bytes       uint64
	Bits        uint64
	Items       uint64
	ErrorRate   float64
	BitsPerItem float64
	Hashes      uint32
	Capacity    uint64
	Log2Bits    uint8 // 0 unless the size was rounded to a power of two
}

const (
	optionExactSizes = 1
	optionHash64     = 4
	optionNonScaling = 8
)

func encodeRedisBloomHeader(d stack.Description) []byte {
	header := redisBloomHeader{
		Items:   d.Count(),
		Layers:  uint32(len(d.Layers)),
		Options: optionExactSizes | optionHash64,
		// RedisBloom writes its default for a filter that never expands.
		Expansion: cmp.Or(d.Expansion, stack.Defaults.Expansion),
	}
	if d.Expansion == 0 {
		header.Options |= optionNonScaling
	}
	layers := make([]redisBloomLayer, len(d.Layers))
	for i, l := range d.Layers {
		layers[i] = redisBloomLayer{l.Bytes, l.Bytes * 8, l.Count, l.ErrorRate, l.BitsPerItem, uint32(l.Probes), l.Capacity, 0}
	}
	// Both have a fixed size, which is all that Append can fail on.
	chunk, _ := binary.Append(nil, binary.LittleEndian, header)
	chunk, _ = binary.Append(chunk, binary.LittleEndian, layers)
	return chunk
}

func parseRedisBloomHeader(chunk []byte) (d stack.Description, err error) {
	var header redisBloomHeader
	r := bytes.NewReader(chunk)
	if binary.Read(r, binary.LittleEndian, &header) != nil || header.Layers == 0 || header.Layers > stack.MaxLayers ||
		r.Len() != int(header.Layers)*binary.Size(redisBloomLayer{}) {
		return d, ErrBadData
	}
	if err := header.checkOptions(); err != nil {
		return d, err
	}
	layers := make([]redisBloomLayer, header.Layers)
	if err := binary.Read(r, binary.LittleEndian, layers); err != nil {
		return d, badData("%w", err)
	}

	d.Params = stack.Params{Layout: layer.RedisBloom, ErrorRate: layers[0].ErrorRate, Capacity: layers[0].Capacity}
	if header.Options&optionNonScaling == 0 {
		// RedisBloom gives a growing filter's first layer half of the error rate asked for.
		d.ErrorRate, d.Expansion = 2*d.ErrorRate, header.Expansion
	}
	for i, l := range layers {
		if l.Bits != l.Bytes*8 || l.Log2Bits != 0 || l.Hashes > math.MaxUint16 || l.Items > stack.MaxCount {
			return d, badData("the sizes of layer %d contradict each other", i)
		}
		shape := layer.Shape{
			Layout: layer.RedisBloom, Probes: uint16(l.Hashes), Bytes: l.Bytes,
			Capacity: l.Capacity, ErrorRate: l.ErrorRate, BitsPerItem: l.BitsPerItem,
		}
		if err := shape.Validate(); err != nil {
			return d, badData("%w", err)
		}
		d.Layers = append(d.Layers, stack.LayerState{Shape: shape, Number: uint64(i), Count: l.Items})
	}
	if err := d.Validate(); err != nil {
		return d, badData("%w", err)
	}
	if d.Count() != header.Items {
		return d, badData("the layers hold %d items, and the header says %d", d.Count(), header.Items)
	}
	return d, nil
}

func (h redisBloomHeader) checkOptions() error {
	switch {
	case h.Options&optionHash64 == 0:
		return badData("the dump uses RedisBloom's older 32-bit hash, which bloomd does not have")
	case h.Options&optionExactSizes == 0:
		return badData("the dump uses RedisBloom's older power-of-two sizes, which bloomd does not have")
	case h.Options&^(optionExactSizes|optionHash64|optionNonScaling) != 0:
		return badData("the dump has unknown options (%d)", h.Options)
	case h.Options&optionNonScaling == 0 && h.Expansion == 0:
		return badData("the dump is of a growing filter with an expansion of 0")
	}
	return nil
}
