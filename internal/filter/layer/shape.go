package layer

import (
	"errors"
	"fmt"
	"math"
)

const (
	// MaxCapacity is the most items that one layer is sized for.
	MaxCapacity = 1 << 40
	// MaxBytes is the largest bitmap.
	MaxBytes = 1 << 45

	maxBlockedProbes = 32
)

// A Shape is a layer's size and what it was sized for. Shapes are stored, not
// recomputed, so the sizing can change without touching existing filters.
type Shape struct {
	Layout      Layout
	Probes      uint16
	Bytes       uint64
	Capacity    uint64
	ErrorRate   float64
	BitsPerItem float64 // RedisBloom's own figure, kept for its dumps; otherwise 0
}

// Validate refuses a shape, read from outside, whose fields do not fit each other.
func (s Shape) Validate() error {
	switch {
	case s.Capacity < 1 || s.Capacity > MaxCapacity:
		return fmt.Errorf("a layer's capacity of %d is out of range", s.Capacity)
	case !(s.ErrorRate > 0 && s.ErrorRate < 1):
		return fmt.Errorf("a layer's error rate of %g is out of range", s.ErrorRate)
	case s.Bytes < 1 || s.Bytes > MaxBytes:
		return fmt.Errorf("a layer's size of %d bytes is out of range", s.Bytes)
	case s.Layout == Blocked:
		return s.validateBlocked()
	case s.Layout == RedisBloom:
		return s.validateRedisBloom()
	}
	return errors.New("a layer has an unknown layout")
}

func (s Shape) validateBlocked() error {
	if s.Probes < 1 || s.Probes > maxBlockedProbes || s.Bytes%(blockBytes*uint64(s.Probes)) != 0 || s.BitsPerItem != 0 {
		return fmt.Errorf("a layer of %d bytes cannot have %d probes", s.Bytes, s.Probes)
	}
	// Wide bounds, which any sizing meets.
	least := classicBits(s.Capacity, s.ErrorRate) / 8
	if size := float64(s.Bytes); size < least || size > 4*least+4*blockBytes*maxBlockedProbes {
		return s.sizeError()
	}
	return nil
}

func (s Shape) validateRedisBloom() error {
	want := sizeRedisBloom(s.Capacity, s.ErrorRate, math.Log)
	// The logarithm may differ in its last bit, and with it the size by a word.
	if !(math.Abs(s.BitsPerItem/want.BitsPerItem-1) < 1e-9) || s.Bytes > want.Bytes+8 || s.Bytes+8 < want.Bytes {
		return s.sizeError()
	}
	if float64(s.Probes) != math.Ceil(redisBloomLn2*s.BitsPerItem) {
		return fmt.Errorf("%d hashes do not fit an error rate of %g", s.Probes, s.ErrorRate)
	}
	return nil
}

func (s Shape) sizeError() error {
	return fmt.Errorf("a size of %d bytes does not fit %d items at an error rate of %g", s.Bytes, s.Capacity, s.ErrorRate)
}
