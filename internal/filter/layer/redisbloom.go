package layer

import (
	"math"
	"math/big"
	"sync/atomic"

	"github.com/bloomd-io/bloomd/internal/filter/memo"
)

// The RedisBloom layout is plain double hashing over one flat bitmap. Its
// constants are truncated as RedisBloom's are, so that sizes come out the same.
const (
	redisBloomLn2        = 0.693147180559945
	redisBloomLn2Squared = 0.480453013918201

	murmur64Factor = 0xc6a4a7935bd1e995
)

// SizeRedisBloom returns the shape that RedisBloom gives a layer.
func SizeRedisBloom(capacity uint64, errorRate float64) Shape {
	return sizeRedisBloom(capacity, errorRate, func(x float64) float64 { return *roundedLogs.Get(x, roundedLog) })
}

var roundedLogs memo.Table[float64, float64]

func sizeRedisBloom(capacity uint64, errorRate float64, log func(float64) float64) Shape {
	bitsPerItem := -log(errorRate) / redisBloomLn2Squared
	bits := max(uint64(float64(capacity)*bitsPerItem), 1)
	return Shape{
		Layout:      RedisBloom,
		Probes:      uint16(math.Ceil(redisBloomLn2 * bitsPerItem)),
		Bytes:       (bits + 63) / 64 * 8,
		Capacity:    capacity,
		ErrorRate:   errorRate,
		BitsPerItem: bitsPerItem,
	}
}

// roundedLog is the natural logarithm, correctly rounded as the C library's is.
// math.Log is now and then a bit off, which would show in a dump's header.
func roundedLog(x float64) float64 {
	number := func(x float64) *big.Float { return big.NewFloat(x).SetPrec(128) }
	// ln f = 2(z + z³/3 + z⁵/5 + ...) with z = (f-1)/(f+1), which is at most a third here.
	series := func(f float64) *big.Float {
		z, above, sum := number(f-1), number(f), number(0)
		z.Quo(z, above.Add(above, number(1)))
		square := number(0).Mul(z, z)
		for odd := 1.0; odd < 80; odd += 2 {
			sum.Add(sum, number(0).Quo(z, number(odd/2)))
			z.Mul(z, square)
		}
		return sum
	}
	fraction, exponent := math.Frexp(x)
	sum := number(0).Mul(series(2), number(float64(exponent)))
	log, _ := sum.Add(sum, series(fraction)).Float64()
	return log
}

func sumRedisBloom(item string) Hash {
	a := murmur64A(item, murmur64Factor)
	return Hash{a, murmur64A(item, a)}
}

// murmur64A is Austin Appleby's MurmurHash64A.
func murmur64A(data string, seed uint64) uint64 {
	const shift = 47
	h := seed ^ uint64(len(data))*murmur64Factor
	for ; len(data) >= 8; data = data[8:] {
		k := uint64(data[0]) | uint64(data[1])<<8 | uint64(data[2])<<16 | uint64(data[3])<<24 |
			uint64(data[4])<<32 | uint64(data[5])<<40 | uint64(data[6])<<48 | uint64(data[7])<<56
		k *= murmur64Factor
		h = (h ^ (k^k>>shift)*murmur64Factor) * murmur64Factor
	}
	if len(data) > 0 {
		for i := range len(data) {
			h ^= uint64(data[i]) << (8 * i)
		}
		h *= murmur64Factor
	}
	h = (h ^ h>>shift) * murmur64Factor
	return h ^ h>>shift
}

// flatBit returns the bit of one probe in a bitmap of span bits.
func (h Hash) flatBit(probe, span uint64) uint64 { return (h.A + probe*h.B) % span }

func (l *Layer) containsRedisBloom(h Hash) bool {
	words, span := l.words(), l.span()
	for probe := range uint64(l.probes) {
		if bit := h.flatBit(probe, span); atomic.LoadUint64(&words[bit/64])>>(bit%64)&1 == 0 {
			return false
		}
	}
	return true
}

func (l *Layer) addRedisBloom(h Hash) (changed bool) {
	words, span := l.words(), l.span()
	var missing uint64
	for probe := range uint64(l.probes) {
		bit := h.flatBit(probe, span)
		missing |= set(&words[bit/64], 1<<(bit%64))
	}
	return missing != 0
}
