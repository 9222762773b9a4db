package layer

import (
	"math"
	"sort"

	"github.com/bloomd-io/bloomd/internal/filter/memo"
)

const (
	// The share of its error rate that a full layer is sized to deliver.
	sizingMargin = 0.93
	// A layer keeps its error rate even if its items fall this many standard deviations worse than average. This matters only for small layers.
	sizingDeviations = 4
	// A further probe costs a cache miss, so it must save this much memory.
	probeSaving = 0.995
)

type demand struct {
	capacity  uint64
	errorRate float64
}

// Sizing takes some 30 µs, and most filters are made with the same few parameters.
var sizes memo.Table[demand, Shape]

// Size returns the smallest Blocked shape that keeps errorRate with capacity items.
func Size(capacity uint64, errorRate float64) Shape {
	return *sizes.Get(demand{capacity, errorRate}, demand.size)
}

func (d demand) size() Shape {
	capacity, errorRate := d.capacity, d.errorRate
	best := Shape{Bytes: math.MaxUint64, Capacity: capacity, ErrorRate: errorRate}
	// A probe sets eight bits, and the classic filter does best with log2(1/rate).
	classicProbes := int(-math.Log2(errorRate) / blockWords)
	for probes := 1; probes <= classicProbes+2; probes++ {
		// Few probes suit only a layer so small that one block per probe holds it.
		if probes < classicProbes-1 && worstRate(capacity, 1, probes, errorRate) > errorRate {
			continue
		}
		bytes := leastBlocks(capacity, probes, errorRate) * uint64(probes) * blockBytes
		if float64(bytes) < float64(best.Bytes)*probeSaving {
			best.Bytes, best.Probes = bytes, uint16(probes)
		}
	}
	return best
}

// classicBits is the textbook size, below which no Bloom filter keeps its rate.
func classicBits(capacity uint64, errorRate float64) float64 {
	return -float64(capacity) * math.Log(errorRate) / (math.Ln2 * math.Ln2)
}

// leastBlocks returns the fewest blocks per region that keep errorRate.
func leastBlocks(capacity uint64, probes int, errorRate float64) uint64 {
	enough := func(blocks uint64) bool { return worstRate(capacity, blocks, probes, errorRate) <= errorRate }
	low := uint64(math.Ceil(classicBits(capacity, errorRate) / float64(probes*blockBytes*8)))
	high := low
	for !enough(high) {
		low, high = high+1, high+high/4+1
	}
	return low + uint64(sort.Search(int(high-low), func(i int) bool { return enough(low + uint64(i)) }))
}

// worstRate is the error rate of an unlucky layer at capacity, with the margin.
func worstRate(capacity, blocks uint64, probes int, errorRate float64) float64 {
	// False positives on the way to capacity are not counted, so the bits stand for more items.
	items := capacity + uint64(float64(capacity)*errorRate/2)
	mean, variance := regionRate(float64(items), float64(blocks))
	deviation := math.Sqrt(float64(probes)*variance) / mean
	return math.Pow(mean, float64(probes)) * math.Exp(sizingDeviations*deviation) / sizingMargin
}

// regionRate returns the chance that an absent item passes one probe: its mean, and
// its variance from one layer to the next. The textbook formula assumes an even
// load and so undersizes; this sums over the binomial loads of the blocks, as
// Putze, Sanders and Singler do in "Cache-, Hash- and Space-Efficient Bloom Filters".
func regionRate(items, blocks float64) (mean, variance float64) {
	if blocks == 1 {
		mean, square := blockRate(math.Pow(63.0/64, items), math.Pow(62.0/64, items))
		return mean, max(square-mean*mean, 0)
	}
	share := 1 / blocks
	meanLoad := items * share
	chance := math.Exp(items * math.Log1p(-share))
	oneClear, twoClear := 1.0, 1.0
	var square, covariance float64
	for load := 0.0; load <= items && (load < meanLoad || chance > 1e-20); load++ {
		rate, rateSquared := blockRate(oneClear, twoClear)
		mean += chance * rate
		square += chance * rateSquared
		covariance += chance * rate * (load - meanLoad)
		chance *= (items - load) / (load + 1) * share / (1 - share)
		oneClear *= 63.0 / 64
		twoClear *= 62.0 / 64
	}
	// The loads sum to a fixed total, which takes away the part that follows the load linearly.
	variance = square - mean*mean - covariance*covariance/(meanLoad*(1-share))
	return mean, max(variance, 0) / blocks
}

// blockRate returns the mean and the mean square of the chance to pass a block,
// given the chances that one given bit, and two given bits, of a word are clear.
func blockRate(oneClear, twoClear float64) (mean, square float64) {
	eighth := func(x float64) float64 { x *= x; x *= x; return x * x }
	return eighth(1 - oneClear), eighth(1 - 2*oneClear + oneClear/64 + twoClear*63/64)
}
