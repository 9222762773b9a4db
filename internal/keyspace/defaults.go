package keyspace

import (
	"sync/atomic"

	"github.com/bloomd-io/bloomd/internal/filter/layer"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/wire"
)

// defaults are the parameters of a filter that an add creates.
type defaults struct {
	initial stack.Params
	changed atomic.Pointer[stack.Params] // nil until a client changes them
	logged  bool
}

// Defaults returns the parameters of a filter that an add creates.
func (k *Keyspace) Defaults() stack.Params {
	if params := k.defaults.changed.Load(); params != nil {
		return *params
	}
	return k.defaults.initial
}

// SetDefaults changes the default error rate, capacity and expansion. The layout stays the keyspace's own.
func (s *Session) SetDefaults(params stack.Params) error {
	params, err := s.k.defaults.complete(params)
	if err != nil {
		return err
	}
	if !s.k.defaults.logged {
		s.k.defaults.changed.Store(&params)
		return nil
	}
	defer s.endWrite(exclusive)
	if err := s.beginWrite(exclusive, Claim{Bytes: 2 * effectBytes}); err != nil {
		return err
	}
	s.k.defaults.changed.Store(&params)
	if s.record(effectDefaults, 0); s.writer.Recording {
		s.writer.Effects = s.k.defaults.append(s.writer.Effects)
	}
	s.log()
	return nil
}

// complete checks new defaults, and gives them this keyspace's layout. It checks them
// for the Blocked layout, which allows less, since another node of the group may use that.
func (d *defaults) complete(params stack.Params) (stack.Params, error) {
	params.Layout = layer.Blocked
	err := params.Validate()
	params.Layout = d.initial.Layout
	return params, err
}

// append appends logged defaults, if there are any: error rate (f64), capacity, expansion.
func (d *defaults) append(buffer []byte) []byte {
	params := d.changed.Load()
	if !d.logged || params == nil {
		return buffer
	}
	return wire.AppendUints(wire.AppendFloat(buffer, params.ErrorRate), params.Capacity, uint64(params.Expansion))
}

func (d *defaults) read(r *wire.Reader) error {
	params, err := d.complete(stack.Params{ErrorRate: r.Float(), Capacity: r.Uint(), Expansion: uint32(r.UintTo(stack.MaxExpansion))})
	if err == nil && d.logged {
		d.changed.Store(&params)
	}
	return err
}
