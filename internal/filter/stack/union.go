package stack

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/bloomd-io/bloomd/internal/filter/layer"
)

// ErrMerge is wrapped by every refusal of a merge, with its reason.
var ErrMerge = errors.New("cannot merge")

// A View is a filter's layers and counts at one moment. Its bits may be read
// without the filter's lock while adds go on, until the filter is released.
type View struct {
	params Params
	parts  []part
}

// A part is a layer of one of the filters that are merged.
type part struct {
	*Level
	count uint64 // when the view was taken
}

// View returns the filter as it stands.
func (s *Stack) View() View {
	view := View{params: s.Params()}
	for _, l := range s.Levels() {
		view.parts = append(view.parts, part{l, l.count})
	}
	return view
}

// Equal reports whether no add or merge came between two views of a filter.
func (v View) Equal(other View) bool { return slices.Equal(v.parts, other.parts) }

// Bytes returns the size of the bitmaps.
func (v View) Bytes() (bytes uint64) {
	for _, p := range v.parts {
		bytes += p.Shape().Bytes
	}
	return bytes
}

// A Union is the plan of a merge: which layers of the sources are united with
// which of the destination, and which go on top as layers of their own.
type Union struct {
	params  Params
	force   bool
	layers  []*mergedLayer
	changes bool
	cursor  // of Fill
}

// A mergedLayer is one layer of the result, with the parts whose bits it gets.
type mergedLayer struct {
	shape layer.Shape
	parts []part
	count uint64
	rate  float64 // the error rate of the united bits; NaN until errorRate has measured it
}

func newMergedLayer(parts ...part) *mergedLayer {
	return &mergedLayer{shape: parts[0].Shape(), parts: parts, count: parts[0].count, rate: math.NaN()}
}

func (m *mergedLayer) fits(p part) bool {
	return m.shape.Bytes == p.Shape().Bytes && m.shape.Probes == p.Shape().Probes
}

func (m *mergedLayer) bitmaps() (layers []*layer.Layer) {
	for _, p := range m.parts {
		layers = append(layers, &p.Layer)
	}
	return layers
}

// with returns the merged layer with more parts, and a count that assumes that they have nothing in common.
func (m *mergedLayer) with(parts ...part) *mergedLayer {
	united := newMergedLayer(slices.Concat(m.parts, parts)...)
	united.count = m.count
	for _, p := range parts {
		united.count = min(united.count+p.count, MaxCount)
	}
	return united
}

func (m *mergedLayer) errorRate() float64 {
	if math.IsNaN(m.rate) {
		m.rate = layer.SampleUnion(m.bitmaps()).ErrorRate
	}
	return m.rate
}

// overfilled reports whether the merged layer breaks the error rate that it was sized for.
func (m *mergedLayer) overfilled() bool {
	return m.count > m.shape.Capacity && m.errorRate() > m.shape.ErrorRate
}

// estimate replaces the sum of the counts by an estimate from the bits, and reports whether the later parts add a bit to the first.
func (m *mergedLayer) estimate() (changes bool) {
	first := m.parts[0]
	if !slices.ContainsFunc(m.parts[1:], func(p part) bool { return !first.Covers(&p.Layer) }) {
		m.count = first.count
		return false
	}
	var least uint64
	for _, p := range m.parts {
		least = max(least, p.count)
	}
	if least < m.count {
		union := layer.MeasureUnion(m.bitmaps())
		m.count, m.rate = max(least, uint64(math.Round(min(union.Items, float64(m.count))))), union.ErrorRate
	}
	// A new bit is a new item, and [View.Equal] sees a change only in the counts.
	m.count = max(m.count, min(first.count+1, MaxCount))
	return true
}

// PlanUnion plans the merge of distinct filters into the first. It refuses one that would break
// the first's error rate, or of filters with different parameters, unless force is set.
func PlanUnion(views []View, force bool) (u *Union, err error) {
	for _, view := range views {
		if err := mergeable(views[0].params, view.params, force); err != nil {
			return nil, err
		}
	}
	plan := func(keepApart, force bool) error {
		u = &Union{params: views[0].params, force: force}
		return u.plan(views, keepApart)
	}
	// Uniting layers that fit in one saves memory. If that breaks the error rate, keeping them apart may not.
	if err = plan(false, false); err != nil && views[0].params.Expansion > 0 {
		err = plan(true, false)
	}
	if err != nil && force {
		err = plan(false, true)
	}
	if err != nil {
		return nil, err
	}
	u.force = force
	return u, nil
}

func mergeable(a, b Params, force bool) error {
	switch {
	case a.Window > 0 || b.Window > 0:
		return fmt.Errorf("%w: a filter has a window, and its items' ages would be lost", ErrMerge)
	case a.Layout != b.Layout:
		return fmt.Errorf("%w: the layouts differ (%v and %v)", ErrMerge, a.Layout, b.Layout)
	case force:
	case a.ErrorRate != b.ErrorRate:
		return fmt.Errorf("%w: the error rates differ (%g and %g)", ErrMerge, a.ErrorRate, b.ErrorRate)
	case a.Capacity != b.Capacity:
		return fmt.Errorf("%w: the capacities differ (%d and %d)", ErrMerge, a.Capacity, b.Capacity)
	case a.Expansion != b.Expansion:
		return fmt.Errorf("%w: the expansions differ (%d and %d)", ErrMerge, a.Expansion, b.Expansion)
	}
	return nil
}

// plan unites the layers at each depth where they fit in one, unless keepApart is set, and places the others one by one.
func (u *Union) plan(views []View, keepApart bool) error {
	for _, p := range views[0].parts {
		u.layers = append(u.layers, newMergedLayer(p))
	}
	var unplaced []part
	for depth, parts := range byDepth(views[1:]) {
		if depth == len(u.layers) && len(parts) > 0 && len(unplaced) == 0 && u.params.Expansion > 0 {
			u.layers, parts = append(u.layers, newMergedLayer(parts[0])), parts[1:]
		}
		if depth >= len(u.layers) || !u.unite(depth, parts, keepApart) {
			unplaced = append(unplaced, parts...)
		}
	}
	if err := u.place(unplaced); err != nil {
		return err
	}
	u.changes = len(u.layers) > len(views[0].parts)
	for _, m := range u.layers {
		u.changes = m.estimate() || u.changes
	}
	return u.checkErrorRate()
}

// byDepth groups the filters' layers by their depth, and leaves out the empty ones.
func byDepth(views []View) (depths [][]part) {
	for _, view := range views {
		for depth, p := range view.parts {
			if depth == len(depths) {
				depths = append(depths, nil)
			}
			if p.count > 0 || layer.MeasureUnion([]*layer.Layer{&p.Layer}).Fill > 0 {
				depths[depth] = append(depths[depth], p)
			}
		}
	}
	return depths
}

// unite adds parts to the merged layer at a depth, and reports whether it did. It needs parts of the merged layer's size,
// and unless the filter cannot grow, room for their items.
func (u *Union) unite(depth int, parts []part, keepApart bool) bool {
	m := u.layers[depth]
	if slices.ContainsFunc(parts, func(p part) bool { return !m.fits(p) }) {
		return false
	}
	united := m.with(parts...)
	if u.params.Expansion > 0 && (keepApart || united.overfilled()) {
		return false
	}
	u.layers[depth] = united
	return true
}

// place puts each part where it adds least to the error rate: in a merged layer of its shape, or in a new one.
func (u *Union) place(parts []part) error {
	if len(parts) == 0 {
		return nil
	}
	alike := map[layer.Shape][]int{}
	for i, m := range u.layers {
		alike[m.shape] = append(alike[m.shape], i)
	}
	var added float64
	for _, p := range parts {
		at, best := len(u.layers), newMergedLayer(p)
		least := best.errorRate()
		for _, i := range alike[p.Shape()] {
			united := u.layers[i].with(p)
			if more := united.errorRate() - u.layers[i].errorRate(); more <= least*rounding {
				at, best, least = i, united, more
			}
		}
		switch added += least; {
		case at < len(u.layers):
			u.layers[at] = best
		case u.params.Expansion == 0:
			return fmt.Errorf("%w: the filters' layers differ in size, and the destination cannot have another", ErrMerge)
		case len(u.layers) >= MaxLayers:
			return fmt.Errorf("%w: %w", ErrMerge, ErrTooDeep)
		default:
			u.layers, alike[best.shape] = append(u.layers, best), append(alike[best.shape], at)
		}
		// Refuse early, since placing n parts takes time in n².
		if added > u.params.ErrorRate && !u.force {
			return u.errorRateBroken(u.errorRate())
		}
	}
	return nil
}

func (u *Union) errorRate() (rate float64) {
	for _, m := range u.layers {
		rate += (1 - rate) * m.errorRate()
	}
	return rate
}

// checkErrorRate refuses a union that changes a bit and would break the error rate, now or as it fills and grows.
func (u *Union) checkErrorRate() error {
	if !u.changes {
		return nil
	}
	p, depth := u.params, len(u.layers)
	allowed, sizedFor := p.ErrorRate*rounding-p.rateFrom(depth)*minGrowthShare, 0.0
	for _, m := range u.layers {
		sizedFor += m.shape.ErrorRate
	}
	if sizedFor <= allowed && !slices.ContainsFunc(u.layers, (*mergedLayer).overfilled) {
		return nil
	}
	rate := u.errorRate()
	if rate*sampleMargin > allowed {
		if u.force {
			return nil
		}
		return u.errorRateBroken(rate)
	}
	// Adds go into the top layer. If it cannot be filled within the error rate, a stricter one takes over.
	if top := u.layers[depth-1]; top.count < top.shape.Capacity && rate*sampleMargin+top.shape.ErrorRate-top.errorRate() > allowed {
		next := &mergedLayer{shape: p.shapeAfterMerge(depth, top.shape.Capacity, rate)}
		if err := next.shape.Validate(); err != nil {
			return fmt.Errorf("%w: %w", ErrMerge, ErrTooDeep)
		}
		u.layers = append(u.layers, next)
	}
	return nil
}

func (u *Union) errorRateBroken(rate float64) error {
	return fmt.Errorf("%w: the error rate would be broken, with about %.2g for the %g asked; reserve each filter with the capacity of the whole",
		ErrMerge, rate, u.params.ErrorRate)
}

// Changes reports whether the result differs from the first filter.
func (u *Union) Changes() bool { return u.changes }

// Description returns that of the result.
func (u *Union) Description() Description {
	d := Description{Params: u.params}
	for i, m := range u.layers {
		d.Layers = append(d.Layers, LayerState{Shape: m.shape, Number: uint64(i), Count: m.count})
	}
	return d
}
