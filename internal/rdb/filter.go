package rdb

import (
	"math"
	"strings"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
)

// FilterType is RedisBloom's name for the type of a Bloom filter.
const FilterType = "MBbloom--"

// filterVersion is that of the encoding that RedisBloom has written since 2.2:
//
//	items, layers, options, expansion
//	each layer: capacity, error rate (double), hashes, bits per item (double), bits, log2 of bits, bitmap (string), items
const filterVersion = 4

// A moduleID is a type's name, in nine letters of six bits, and then the version of its encoding in ten.
type moduleID uint64

const (
	nameLetters  = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
	versionLimit = 1 << 10
)

func newModuleID(name string, version uint64) moduleID {
	var id uint64
	for _, letter := range name {
		id = id<<6 | uint64(strings.IndexRune(nameLetters, letter))
	}
	return moduleID(id*versionLimit + version)
}

func (id moduleID) version() uint64 { return uint64(id % versionLimit) }

func (id moduleID) name() string {
	var name [9]byte
	for i := range name {
		name[i] = nameLetters[id>>(58-6*i)%64]
	}
	return string(name[:])
}

func (in *input) expect(field uint64) {
	if in.length() != field {
		in.malformed()
	}
}

func (in *input) unsigned(limit uint64) uint64 {
	in.expect(fieldUnsigned)
	value := in.length()
	if value > limit {
		in.malformed()
		return 0
	}
	return value
}

func (in *input) double() float64 {
	in.expect(fieldDouble)
	return math.Float64frombits(in.fixed(doubleBytes))
}

// bitmap passes a layer's bits to put, unless that is nil, and returns their size. They start at a position in their filter.
func (in *input) bitmap(position uint64, put func(dump.Piece)) uint64 {
	in.expect(fieldString)
	if put == nil {
		return in.string(nil)
	}
	return in.string(func(data []byte) {
		put(dump.Piece{Position: position, Data: data})
		position += uint64(len(data))
	})
}

// redisBloom reads one of RedisBloom's filters to its end. Its error is about this filter
// alone, and means nothing if the input has failed.
func (in *input) redisBloom(id moduleID, put func(dump.Piece)) (stack.Description, error) {
	if version := id.version(); version != filterVersion {
		if in.skipFields(); version < filterVersion {
			return stack.Description{}, dump.ErrRedisBloom20
		}
		return stack.Description{}, badData("the filter has version %d of RedisBloom's encoding, and this release reads %d", version, filterVersion)
	}
	header := dump.RedisBloomHeader{
		Items:     in.unsigned(math.MaxUint64),
		Layers:    uint32(in.unsigned(stack.MaxLayers)),
		Options:   uint32(in.unsigned(math.MaxUint32)),
		Expansion: uint32(in.unsigned(math.MaxUint32)),
	}
	var layers []dump.RedisBloomLayer
	for position := uint64(0); len(layers) < int(header.Layers) && in.err == nil; {
		l := dump.RedisBloomLayer{
			Capacity:    in.unsigned(math.MaxUint64),
			ErrorRate:   in.double(),
			Hashes:      uint32(in.unsigned(math.MaxUint32)),
			BitsPerItem: in.double(),
			Bits:        in.unsigned(math.MaxUint64),
			Log2Bits:    uint8(in.unsigned(math.MaxUint8)),
			Bytes:       in.bitmap(position, put),
			Items:       in.unsigned(math.MaxUint64),
		}
		layers, position = append(layers, l), position+l.Bytes
	}
	in.expect(fieldEnd)
	return dump.FromRedisBloom(header, layers)
}
