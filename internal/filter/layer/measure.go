package layer

import (
	"math"
	"math/bits"
	"runtime"
	"sync/atomic"
)

// A Measure is a layer's statistics, as computed from its bits.
type Measure struct {
	Fill      float64 // the share of bits that are set
	ErrorRate float64 // the chance that an item which was never added is found
	Items     float64 // an estimate of the distinct items added
}

// sampleBlocks is how many blocks of a region Sample reads. All blocks are alike,
// so that many give a layer's error rate within about 1%.
const sampleBlocks = 1 << 16

// Sample measures the layer in bounded time: exactly up to 4 MiB, and from a part of it beyond.
func (l *Layer) Sample() Measure { return measure([]*Layer{l}, sampleBlocks) }

// SampleUnion is Sample for the union of layers of one shape.
func SampleUnion(layers []*Layer) Measure { return measure(layers, sampleBlocks) }

// Covers reports whether l has every bit of another layer of its shape. Adds to either may go on.
func (l *Layer) Covers(other *Layer) bool {
	defer runtime.KeepAlive(l)
	defer runtime.KeepAlive(other)
	own, others := l.view(), other.view()
	for i := range own {
		if atomic.LoadUint64(&others[i])&^atomic.LoadUint64(&own[i]) != 0 {
			return false
		}
	}
	return true
}

// CoversBytes reports whether l has the bits of data at offset.
func (l *Layer) CoversBytes(data []byte, offset uint64) bool {
	defer runtime.KeepAlive(l)
	for i, own := range l.bytes()[offset:][:len(data)] {
		if data[i]&^own != 0 {
			return false
		}
	}
	return true
}

// MeasureUnion measures the union of layers of one shape, without making it. Adds may go on.
func MeasureUnion(layers []*Layer) Measure { return measure(layers, math.MaxUint64) }

func measure(layers []*Layer, maxBlocks uint64) Measure {
	defer runtime.KeepAlive(layers)
	bitmaps := make([][]uint64, len(layers))
	for i, l := range layers {
		bitmaps[i] = l.view()
	}
	ones := func(word uint64) int {
		var union uint64
		for _, bitmap := range bitmaps {
			union |= atomic.LoadUint64(&bitmap[word])
		}
		return bits.OnesCount64(union)
	}
	span, probes := layers[0].span(), float64(layers[0].probes)

	set := 0
	if layers[0].layout == RedisBloom {
		words := uint64(len(bitmaps[0]))
		if words/blockWords > maxBlocks {
			words = maxBlocks * blockWords
		}
		for word := range words {
			set += ones(word)
		}
		fill := float64(set) / float64(min(words*64, span))
		return Measure{fill, math.Pow(fill, probes), -float64(span) / probes * math.Log1p(-fill)}
	}

	blocks, rate := min(span, maxBlocks), 1.0
	for region := range uint64(layers[0].probes) {
		passing := 0.0
		for block := range blocks {
			product := 1
			for word := range uint64(blockWords) {
				n := ones((region*span+block)*blockWords + word)
				set += n
				product *= n
			}
			passing += float64(product)
		}
		rate *= passing / (1 << (6 * blockWords)) / float64(blocks)
	}
	fill := float64(set) / (probes * float64(blocks) * blockBytes * 8)
	return Measure{fill, rate, math.Log1p(-fill) / math.Log1p(-1/(64*float64(span)))}
}
