package layer

import (
	"os"
	"runtime/metrics"
	"slices"
)

const (
	// heapPage is the unit in which Go allocates what is larger than its size classes.
	heapPage = 8 << 10
	// mappingOverhead is about what the heap and the runtime hold for a mapped bitmap.
	mappingOverhead = 256
)

// sizeClasses are the sizes in which Go allocates small objects, ascending.
var sizeClasses = func() (sizes []int64) {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs-by-size:bytes"}}
	metrics.Read(sample)
	bounds := sample[0].Value.Float64Histogram().Buckets
	for _, above := range bounds[1 : len(bounds)-1] {
		sizes = append(sizes, int64(above)-1)
	}
	return sizes
}()

// HeapFootprint returns the memory that an object of some size takes on the Go heap.
func HeapFootprint(size int64) int64 {
	if i, _ := slices.BinarySearch(sizeClasses, size); i < len(sizeClasses) {
		return sizeClasses[i]
	}
	return roundUp(size, heapPage)
}

// Footprint returns the memory that a bitmap of this shape takes once all of it is in use. A list takes less.
func (s Shape) Footprint() int64 {
	if s.Bytes <= maxHeapBytes {
		return HeapFootprint(int64(s.Bytes))
	}
	return roundUp(int64(s.Bytes), int64(os.Getpagesize())) + mappingOverhead
}

func roundUp(size, unit int64) int64 { return (size + unit - 1) / unit * unit }
