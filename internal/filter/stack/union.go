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

// A part is a layer that goes into a union.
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
	columns []*column
	changes bool

	// How far Fill has come.
	index  int
	offset uint64
	buffer []byte
}

// A column is a layer of the result, and those whose bits it gets.
type column struct {
	shape layer.Shape
	parts []part
	count uint64
	rate  float64 // the chance that a stranger passes; NaN until it is asked for
}

func newColumn(parts ...part) *column {
	return &column{shape: parts[0].Shape(), parts: parts, count: parts[0].count, rate: math.NaN()}
}

func (c *column) fits(p part) bool {
	return c.shape.Bytes == p.Shape().Bytes && c.shape.Probes == p.Shape().Probes
}

func (c *column) layers() (layers []*layer.Layer) {
	for _, p := range c.parts {
		layers = append(layers, &p.Layer)
	}
	return layers
}

// with returns the column with more parts, and a count that assumes that they have nothing in common.
func (c *column) with(parts ...part) *column {
	united := newColumn(slices.Concat(c.parts, parts)...)
	united.count = c.count
	for _, p := range parts {
		united.count = min(united.count+p.count, MaxCount)
	}
	return united
}

func (c *column) errorRate() float64 {
	if math.IsNaN(c.rate) {
		c.rate = layer.SampleUnion(c.layers()).ErrorRate
	}
	return c.rate
}

// overfilled reports whether the column breaks the error rate that it was sized for.
func (c *column) overfilled() bool {
	return c.count > c.shape.Capacity && c.errorRate() > c.shape.ErrorRate
}

// estimate lowers the count to what the bits tell, and reports whether the later parts add a bit to the first.
func (c *column) estimate() (changes bool) {
	first := c.parts[0]
	if !slices.ContainsFunc(c.parts[1:], func(p part) bool { return !first.Covers(&p.Layer) }) {
		c.count = first.count
		return false
	}
	var least uint64
	for _, p := range c.parts {
		least = max(least, p.count)
	}
	if least < c.count {
		union := layer.MeasureUnion(c.layers())
		c.count, c.rate = max(least, uint64(math.Round(min(union.Items, float64(c.count))))), union.ErrorRate
	}
	// A new bit is a new item, and [View.Equal] sees a change only in the counts.
	c.count = max(c.count, min(first.count+1, MaxCount))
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
	plan := func(strict, force bool) error {
		u = &Union{params: views[0].params, force: force}
		return u.plan(views, strict)
	}
	// Two layers that fit in one are mostly better united. But apart they may admit fewer strangers.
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

// plan unites the layers at each depth where they fit in one, and places the others one by one.
func (u *Union) plan(views []View, strict bool) error {
	for _, p := range views[0].parts {
		u.columns = append(u.columns, newColumn(p))
	}
	var unplaced []part
	for depth, parts := range byDepth(views[1:]) {
		if depth == len(u.columns) && len(parts) > 0 && len(unplaced) == 0 && u.params.Expansion > 0 {
			u.columns, parts = append(u.columns, newColumn(parts[0])), parts[1:]
		}
		if depth >= len(u.columns) || !u.unite(depth, parts, strict) {
			unplaced = append(unplaced, parts...)
		}
	}
	if err := u.place(unplaced); err != nil {
		return err
	}
	u.changes = len(u.columns) > len(views[0].parts)
	for _, c := range u.columns {
		u.changes = c.estimate() || u.changes
	}
	return u.judge()
}

// byDepth leaves out empty layers.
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

// unite adds parts to the column at a depth, unless they do not fit in it. A filter that cannot grow has no choice.
func (u *Union) unite(depth int, parts []part, strict bool) bool {
	c := u.columns[depth]
	if slices.ContainsFunc(parts, func(p part) bool { return !c.fits(p) }) {
		return false
	}
	united := c.with(parts...)
	if u.params.Expansion > 0 && (strict || united.overfilled()) {
		return false
	}
	u.columns[depth] = united
	return true
}

// place puts each part where it adds least to the error rate: in a column of its shape, or in a new one.
func (u *Union) place(parts []part) error {
	if len(parts) == 0 {
		return nil
	}
	alike := map[layer.Shape][]int{}
	for i, c := range u.columns {
		alike[c.shape] = append(alike[c.shape], i)
	}
	var added float64
	for _, p := range parts {
		at, best := len(u.columns), newColumn(p)
		least := best.errorRate()
		for _, i := range alike[p.Shape()] {
			united := u.columns[i].with(p)
			if more := united.errorRate() - u.columns[i].errorRate(); more <= least*rounding {
				at, best, least = i, united, more
			}
		}
		switch added += least; {
		case at < len(u.columns):
			u.columns[at] = best
		case u.params.Expansion == 0:
			return fmt.Errorf("%w: the filters' layers differ in size, and the destination cannot have another", ErrMerge)
		case len(u.columns) >= MaxLayers:
			return fmt.Errorf("%w: %w", ErrMerge, ErrTooDeep)
		default:
			u.columns, alike[best.shape] = append(u.columns, best), append(alike[best.shape], at)
		}
		// The time of the rest would grow with the square of their number.
		if added > u.params.ErrorRate && !u.force {
			return u.refusal(u.errorRate())
		}
	}
	return nil
}

func (u *Union) errorRate() (rate float64) {
	for _, c := range u.columns {
		rate += (1 - rate) * c.errorRate()
	}
	return rate
}

// judge refuses a union that changes a bit and would break the error rate, now or as it fills and grows.
func (u *Union) judge() error {
	if !u.changes {
		return nil
	}
	p, depth := u.params, len(u.columns)
	allowed, sizedFor := p.ErrorRate*rounding-p.rateFrom(depth)*minGrowthShare, 0.0
	for _, c := range u.columns {
		sizedFor += c.shape.ErrorRate
	}
	if sizedFor <= allowed && !slices.ContainsFunc(u.columns, (*column).overfilled) {
		return nil
	}
	rate := u.errorRate()
	if rate*sampleMargin > allowed {
		if u.force {
			return nil
		}
		return u.refusal(rate)
	}
	// Adds go into the top layer. If it cannot be filled within the error rate, a stricter one takes over.
	if top := u.columns[depth-1]; top.count < top.shape.Capacity && rate*sampleMargin+top.shape.ErrorRate-top.errorRate() > allowed {
		next := &column{shape: p.shapeAfterMerge(depth, top.shape.Capacity, rate)}
		if err := next.shape.Validate(); err != nil {
			return fmt.Errorf("%w: %w", ErrMerge, ErrTooDeep)
		}
		u.columns = append(u.columns, next)
	}
	return nil
}

func (u *Union) refusal(rate float64) error {
	return fmt.Errorf("%w: the error rate would be broken, with about %.2g for the %g asked; reserve each filter with the capacity of the whole",
		ErrMerge, rate, u.params.ErrorRate)
}

// Changes reports whether the result differs from the first filter.
func (u *Union) Changes() bool { return u.changes }

// Description returns that of the result.
func (u *Union) Description() Description {
	d := Description{Params: u.params}
	for i, c := range u.columns {
		d.Layers = append(d.Layers, LayerState{Shape: c.shape, Number: uint64(i), Count: c.count})
	}
	return d
}
