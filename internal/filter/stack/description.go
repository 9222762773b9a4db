package stack

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/bloomd-io/bloomd/internal/filter/layer"
	"github.com/bloomd-io/bloomd/internal/wire"
)

// MaxCount bounds a layer's count so that the sum over a stack fits an int64.
const MaxCount = math.MaxInt64 / MaxLayers

// A Description is all of a filter but its bits. Encoded, it is:
//
//	layout, error rate (f64), capacity, expansion, window in ms, number of layers
//	each layer: number, probes, bytes, capacity, error rate (f64), count
//	            then in the RedisBloom layout: bits per item (f64)
//	            or with a window: opened, carried
type Description struct {
	Params
	Layers []LayerState // oldest first, and never empty
}

// A LayerState is all of a layer but its bits.
type LayerState struct {
	layer.Shape
	Number  uint64
	Count   uint64 // the items that set a bit here
	Opened  int64  // with a window: when the layer's generation opened
	Carried uint64 // with a window: how many of Count a later generation counts too
}

func (l *Level) state() LayerState {
	state := LayerState{Shape: l.Shape(), Number: l.number, Count: l.count}
	if l.window != nil {
		state.Opened, state.Carried = l.window.opened, l.window.carried
	}
	return state
}

func (l LayerState) held() uint64 { return l.Count - l.Carried }

// Describe returns the filter's description as it stands.
func (s *Stack) Describe() Description { return s.describe(nil) }

// AppendDescription appends its encoding. For most filters it allocates nothing, which matters in a snapshot of millions.
func (s *Stack) AppendDescription(buffer []byte) []byte {
	return s.describe(make([]LayerState, 0, 4)).Append(buffer)
}

func (s *Stack) describe(room []LayerState) Description {
	description := Description{s.Params(), room}
	for l := s.newest.Load(); l != nil; l = l.older.Load() {
		description.Layers = append(description.Layers, l.state())
	}
	slices.Reverse(description.Layers)
	return description
}

func (d Description) sum(of func(LayerState) uint64) (total uint64) {
	for _, state := range d.Layers {
		total += of(state)
	}
	return total
}

// Count returns the number of items held.
func (d Description) Count() uint64 { return d.sum(LayerState.held) }

// Bytes returns the size of the bitmaps.
func (d Description) Bytes() uint64 { return d.sum(func(l LayerState) uint64 { return l.Bytes }) }

// Size returns what BF.INFO reports: the bitmaps, and what describes them.
func (d Description) Size() int64 { return int64(d.Bytes()) + levelOverhead*int64(len(d.Layers)) }

// Footprint returns the memory that the filter takes, as a Budget is charged.
func (d Description) Footprint() (bytes int64) {
	generations := 0
	for i, state := range d.Layers {
		bytes += d.footprint(state.Shape)
		if i == 0 || state.Opened != d.Layers[i-1].Opened {
			generations++
		}
	}
	return bytes + d.reservedBytes(generations)
}

// Footprint returns the memory that an empty filter with these valid parameters takes.
func (p Params) Footprint() int64 {
	p = p.normalized()
	return p.footprint(p.firstShape()) + p.reservedBytes(1)
}

// footprint returns the memory of a layer.
func (p Params) footprint(shape layer.Shape) int64 {
	if p.Window > 0 {
		return shape.Footprint() + levelOverhead + windowOverhead
	}
	return shape.Footprint() + levelOverhead
}

// TotalCapacity returns how many items the newest generation holds before it must grow.
func (d Description) TotalCapacity() uint64 {
	opened := d.Layers[len(d.Layers)-1].Opened
	return d.sum(func(l LayerState) uint64 {
		if l.Opened != opened {
			return 0
		}
		return l.Capacity
	})
}

// Append appends the description's encoding.
func (d Description) Append(buffer []byte) []byte {
	buffer = wire.AppendFloat(wire.AppendUints(buffer, uint64(d.Layout)), d.ErrorRate)
	buffer = wire.AppendUints(buffer, d.Capacity, uint64(d.Expansion), uint64(d.Window.Milliseconds()), uint64(len(d.Layers)))
	for _, state := range d.Layers {
		buffer = state.append(buffer, d.Params)
	}
	return buffer
}

func (l LayerState) append(buffer []byte, params Params) []byte {
	buffer = wire.AppendUints(buffer, l.Number, uint64(l.Probes), l.Bytes, l.Capacity)
	buffer = wire.AppendUints(wire.AppendFloat(buffer, l.ErrorRate), l.Count)
	if params.Layout == layer.RedisBloom {
		buffer = wire.AppendFloat(buffer, l.BitsPerItem)
	}
	if params.Window > 0 {
		buffer = wire.AppendUints(buffer, uint64(l.Opened), l.Carried)
	}
	return buffer
}

// ReadDescription decodes a description and checks that it is one of a filter.
// Its layers are appended to room, which is empty and may be nil.
func ReadDescription(r *wire.Reader, room []LayerState) (Description, error) {
	d := Description{Layers: room, Params: Params{
		Layout:    layer.Layout(r.UintTo(math.MaxUint8)),
		ErrorRate: r.Float(),
		Capacity:  r.Uint(),
		Expansion: uint32(r.UintTo(math.MaxUint32)),
		Window:    time.Duration(r.UintTo(uint64(MaxWindow.Milliseconds()))) * time.Millisecond,
	}}
	for range r.UintTo(2 * MaxLayers) {
		state, err := readLayerState(r, d.Params)
		if err != nil {
			return Description{}, err
		}
		d.Layers = append(d.Layers, state)
	}
	if r.Err() != nil {
		return Description{}, r.Err()
	}
	return d, d.Validate()
}

func readLayerState(r *wire.Reader, params Params) (LayerState, error) {
	state := LayerState{Number: r.UintTo(math.MaxInt64), Shape: layer.Shape{
		Layout:    params.Layout,
		Probes:    uint16(r.UintTo(math.MaxUint16)),
		Bytes:     r.Uint(),
		Capacity:  r.Uint(),
		ErrorRate: r.Float(),
	}, Count: r.UintTo(MaxCount)}
	if params.Layout == layer.RedisBloom {
		state.BitsPerItem = r.Float()
	}
	if params.Window > 0 {
		state.Opened, state.Carried = int64(r.UintTo(maxOpened)), r.UintTo(state.Count)
	}
	if r.Err() != nil {
		return state, r.Err()
	}
	return state, state.Validate()
}

// Validate checks the parameters, and that the layers make a stack.
func (d Description) Validate() error {
	if err := d.Params.Validate(); err != nil {
		return err
	}
	if len(d.Layers) == 0 || d.Window == 0 && (d.Layers[0].Number != 0 || d.Expansion == 0 && len(d.Layers) > 1) {
		return errors.New("the number of layers does not fit the filter")
	}
	for i := 1; i < len(d.Layers); i++ {
		if older, newer := d.Layers[i-1], d.Layers[i]; newer.Number != older.Number+1 || newer.Opened < older.Opened {
			return errors.New("the layers are out of order")
		}
	}
	return nil
}

// ValidateImport makes the further checks that a valid description needs if it comes from outside, as in a dump.
func (d Description) ValidateImport() error {
	oldest := d.Layers[0]
	switch {
	// A window goes on adding layers, which must stay within the limits of ReadDescription.
	case len(d.Layers) > MaxLayers+MaxLayers/2 || oldest.Number > math.MaxInt64/2:
		return errors.New("the filter has had too many layers")
	// A clear or a window replaces this layer by one sized from the parameters, whatever the budget.
	case oldest.Capacity != d.Capacity || oldest.ErrorRate > d.ErrorRate:
		return errors.New("the first layer does not fit the filter's capacity and error rate")
	}
	return nil
}
