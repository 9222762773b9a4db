package stack

import (
	"fmt"
	"math"

	"github.com/bloomd-io/bloomd/internal/filter/layer"
)

// Most filters never grow, so the first layer gets most of the error budget.
// Layer i after it gets tailSpread/((i+tailSpread-1)(i+tailSpread)) of the rest,
// which sums to 1 and, unlike halving, costs few bits however deep the stack.
const (
	firstShare = 0.8
	tailSpread = 4
)

const (
	// A merge may use up all but this share of the error rate that was set aside for later layers.
	minGrowthShare = 1.0 / 16
	// sampleMargin covers the error of [layer.Layer.Sample].
	sampleMargin = 1.02
	// rounding covers the error of a sum of rates.
	rounding = 1 + 1e-9
)

// firstShape sizes the first layer of a generation.
func (p Params) firstShape() layer.Shape { return p.size(p.Capacity, p.rateAt(0)) }

// nextShape sizes the layer at a depth above 0, given the layer below it.
func (p Params) nextShape(depth int, below layer.Shape) layer.Shape {
	if p.Layout == layer.RedisBloom {
		return p.size(p.expand(below.Capacity), below.ErrorRate/2)
	}
	return p.size(p.expand(below.Capacity), p.rateAt(depth))
}

func (p Params) expand(capacity uint64) uint64 { return min(capacity*uint64(p.Expansion), MaxCapacity) }

func (p Params) size(capacity uint64, errorRate float64) layer.Shape {
	if p.Layout == layer.RedisBloom {
		return layer.SizeRedisBloom(capacity, errorRate)
	}
	return layer.Size(capacity, errorRate)
}

// rateAt returns the error rate that is set aside for the layer at some depth of a generation.
func (p Params) rateAt(depth int) float64 {
	rate := p.ErrorRate
	if p.Window > 0 {
		rate /= liveGenerations
	}
	switch {
	case p.Expansion == 0:
		return rate
	case p.Layout == layer.RedisBloom:
		return math.Ldexp(rate, -depth-1)
	case depth == 0:
		return rate * firstShare
	}
	return rate * ((1 - firstShare) * tailSpread / float64((depth+tailSpread-1)*(depth+tailSpread)))
}

// rateFrom returns the error rate that is set aside for all layers from a depth above 0 on.
func (p Params) rateFrom(depth int) float64 {
	switch {
	case p.Expansion == 0:
		return 0
	case p.Layout == layer.RedisBloom:
		return 2 * p.rateAt(depth)
	}
	return p.rateAt(depth) * float64(depth+tailSpread)
}

// shapeAfterMerge sizes the layer at some depth within what is left of the error rate,
// of which the layers below it have used more than was set aside for them.
func (p Params) shapeAfterMerge(depth int, capacity uint64, used float64) layer.Shape {
	share := min(max((p.ErrorRate-used*sampleMargin)/p.rateFrom(depth), minGrowthShare), 1)
	return p.size(capacity, p.rateAt(depth)*share)
}

// grow adds a layer to the newest generation.
func (s *Stack) grow(w *Writer) (*Level, error) {
	params, top := s.Params(), s.newest.Load()
	if params.Expansion == 0 {
		return nil, ErrFull
	}
	var depth, layers int
	var largest uint64
	var rates float64
	overfilled := false
	for l := top; l != nil; l = l.older.Load() {
		layers++
		if l.sameGeneration(top) {
			depth++
			largest, rates = max(largest, l.Capacity()), rates+l.Shape().ErrorRate
			overfilled = overfilled || l.count > l.Capacity()
		}
	}
	// RedisBloom's halving error rate reaches 0 after some thousand layers.
	if layers >= MaxLayers || top.Shape().ErrorRate/2 == 0 || params.rateAt(depth) == 0 {
		return nil, ErrTooDeep
	}
	next := LayerState{Number: top.number + 1, Opened: top.state().Opened}
	if merged := overfilled || rates+params.rateFrom(depth) > params.ErrorRate*rounding; merged && !s.Windowed() {
		next.Shape = params.shapeAfterMerge(depth, params.expand(largest), s.Measure().ErrorRate)
	} else {
		next.Shape = params.nextShape(depth, top.Shape())
	}
	// Never store a layer that ReadDescription would refuse.
	if err := next.Validate(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrTooDeep, err)
	}
	err := s.Extend(next, w)
	return s.newest.Load(), err
}
