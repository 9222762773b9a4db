package dump

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"
	"slices"

	"github.com/bloomd-io/bloomd/internal/filter/layer"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
)

// A RedisBloomHeader is what RedisBloom stores of a filter besides its layers. Its first chunk is this and
// a RedisBloomLayer for each layer, oldest first, little-endian and unpadded. The bare bitmaps follow.
type RedisBloomHeader struct {
	Items     uint64
	Layers    uint32
	Options   uint32
	Expansion uint32
}

// A RedisBloomLayer is what RedisBloom stores of a layer besides its bits.
type RedisBloomLayer struct {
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

	headerBytes = 20
	layerBytes  = 53
	// RedisBloom 2.2.0 has a capacity of four bytes. 2.0 has that too, and no expansion.
	narrowLayerBytes = layerBytes - 4
	shortHeaderBytes = headerBytes - 4

	// Dragonfly's header is its version, which is 1, and a growth factor.
	dragonflyHeaderBytes = 12
	dragonflyVersion     = "\x01\x00\x00\x00"
)

// The errors for dumps that look like RedisBloom's and cannot be loaded.
var (
	ErrRedisBloom20 = badData("the filter is from RedisBloom 2.0 or older, whose shorter header and power-of-two sizes bloomd does not have: add its items again")
	ErrDragonfly    = badData("Dragonfly's filters have a hash and a layout of their own, which bloomd does not have: add their items again")
)

// ToRedisBloom returns the description of a filter in RedisBloom's layout as RedisBloom stores it.
func ToRedisBloom(d stack.Description) (RedisBloomHeader, []RedisBloomLayer) {
	header := RedisBloomHeader{
		Items:   d.Count(),
		Layers:  uint32(len(d.Layers)),
		Options: optionExactSizes | optionHash64,
		// RedisBloom writes its default for a filter that never expands.
		Expansion: cmp.Or(d.Expansion, stack.Defaults.Expansion),
	}
	if d.Expansion == 0 {
		header.Options |= optionNonScaling
	}
	layers := make([]RedisBloomLayer, len(d.Layers))
	for i, l := range d.Layers {
		layers[i] = RedisBloomLayer{l.Bytes, l.Bytes * 8, l.Count, l.ErrorRate, l.BitsPerItem, uint32(l.Probes), l.Capacity, 0}
	}
	return header, layers
}

// FromRedisBloom is the reverse of ToRedisBloom, and checks that the fields make a filter.
func FromRedisBloom(header RedisBloomHeader, layers []RedisBloomLayer) (d stack.Description, err error) {
	if len(layers) == 0 || len(layers) > stack.MaxLayers {
		return d, ErrBadData
	}
	if err := header.checkOptions(); err != nil {
		return d, err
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
	d.Params = stack.Params{Layout: layer.RedisBloom, ErrorRate: layers[0].ErrorRate, Capacity: layers[0].Capacity}
	if header.Options&optionNonScaling == 0 {
		// RedisBloom gives a growing filter's first layer half of the error rate asked for.
		d.ErrorRate, d.Expansion = 2*d.ErrorRate, expansionOf(header, layers)
	}
	if err := d.Validate(); err != nil {
		return d, badData("%w", err)
	}
	if d.Count() != header.Items {
		return d, badData("the layers hold %d items, and the header says %d", d.Count(), header.Items)
	}
	return d, nil
}

// expansionOf returns how a growing filter grows. In early 2.2 releases BF.LOADCHUNK left the
// expansion at 0, and BF.RESERVE took any. If it is 0 and the filter has grown, the layers' capacities give it.
func expansionOf(header RedisBloomHeader, layers []RedisBloomLayer) uint32 {
	expansion := uint64(header.Expansion)
	if expansion == 0 && len(layers) > 1 {
		expansion = layers[1].Capacity / layers[0].Capacity
	}
	return cmp.Or(uint32(min(expansion, stack.MaxExpansion)), stack.Defaults.Expansion)
}

func (h RedisBloomHeader) checkOptions() error {
	switch {
	case h.Options&optionHash64 == 0:
		return badData("the dump uses RedisBloom's older 32-bit hash, which bloomd does not have")
	case h.Options&optionExactSizes == 0:
		return badData("the dump uses RedisBloom's older power-of-two sizes, which bloomd does not have")
	case h.Options&^(optionExactSizes|optionHash64|optionNonScaling) != 0:
		return badData("the dump has unknown options (%d)", h.Options)
	}
	return nil
}

func encodeRedisBloomHeader(d stack.Description) []byte {
	header, layers := ToRedisBloom(d)
	// Both have a fixed size, which is all that Append can fail on.
	chunk, _ := binary.Append(nil, binary.LittleEndian, header)
	chunk, _ = binary.Append(chunk, binary.LittleEndian, layers)
	return chunk
}

func parseRedisBloomHeader(chunk []byte) (d stack.Description, err error) {
	if len(chunk) == dragonflyHeaderBytes && bytes.HasPrefix(chunk, []byte(dragonflyVersion)) {
		return d, ErrDragonfly
	}
	var header RedisBloomHeader
	if _, err := binary.Decode(chunk, binary.LittleEndian, &header); err != nil || header.Layers > stack.MaxLayers {
		return d, ErrBadData
	}
	count, fields := int(header.Layers), chunk[headerBytes:]
	switch len(chunk) {
	case headerBytes + count*layerBytes:
	case headerBytes + count*narrowLayerBytes:
		fields = widenCapacities(fields)
	case shortHeaderBytes + count*narrowLayerBytes:
		return d, ErrRedisBloom20
	default:
		return d, ErrBadData
	}
	layers := make([]RedisBloomLayer, count)
	if _, err := binary.Decode(fields, binary.LittleEndian, layers); err != nil {
		return d, badData("%w", err)
	}
	return FromRedisBloom(header, layers)
}

// widenCapacities gives each layer's capacity, which is its last field but one, its upper four bytes.
func widenCapacities(narrow []byte) (wide []byte) {
	for fields := range slices.Chunk(narrow, narrowLayerBytes) {
		wide = append(append(wide, fields[:narrowLayerBytes-1]...), 0, 0, 0, 0, fields[narrowLayerBytes-1])
	}
	return wide
}
