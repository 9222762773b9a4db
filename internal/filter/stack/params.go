package stack

import (
	"errors"
	"fmt"
	"time"

	"github.com/bloomd-io/bloomd/internal/filter/layer"
)

// The limits of a filter's parameters.
const (
	MaxCapacity  = layer.MaxCapacity
	MaxExpansion = 32768
	MaxLayers    = 65536
	// MinErrorRate is where collisions of a 128-bit hash begin to matter, at some ten million items.
	MinErrorRate = 1e-30
	// MaxErrorRate replaces any larger rate, as in RedisBloom.
	MaxErrorRate = 0.25
	MinWindow    = 10 * time.Millisecond
	MaxWindow    = 100 * 365 * 24 * time.Hour
)

var (
	// ErrFull refuses a new item in a non-scaling filter at capacity.
	ErrFull = errors.New("non scaling filter is full")
	// ErrAllocation says that the operating system has refused a layer its memory.
	ErrAllocation = errors.New("out of memory")
	// ErrTooDeep refuses a new item in a filter that cannot have another layer.
	ErrTooDeep = errors.New("filter cannot have another layer")
)

// Params are what a user asks of a filter.
type Params struct {
	ErrorRate float64
	Capacity  uint64        // of the first layer; with a window, items per window
	Expansion uint32        // each layer's capacity over the last one's; 0 for a filter that never grows
	Window    time.Duration // 0 for a filter that never forgets
	Layout    layer.Layout
}

// Defaults are the parameters of a filter that was given none. They are RedisBloom's.
var Defaults = Params{ErrorRate: 0.01, Capacity: 100, Expansion: 2}

// Validate says which parameter, if any, is out of range.
func (p Params) Validate() error {
	switch {
	case !(p.ErrorRate > 0 && p.ErrorRate < 1):
		return errors.New("error rate must be between 0 and 1")
	case p.ErrorRate < MinErrorRate && p.Layout == layer.Blocked:
		return fmt.Errorf("error rate must be at least %g", MinErrorRate)
	case p.Capacity < 1 || p.Capacity > MaxCapacity:
		return fmt.Errorf("capacity must be in the range [1, %d]", uint64(MaxCapacity))
	case p.Expansion > MaxExpansion:
		return fmt.Errorf("expansion must be in the range [0, %d]", MaxExpansion)
	case p.Window != 0 && (p.Window < MinWindow || p.Window > MaxWindow):
		return fmt.Errorf("window must be between %v and 100 years", MinWindow)
	case p.Layout == layer.RedisBloom && p.Window != 0:
		return errors.New("a window needs --bf-layout blocked, since RedisBloom has none")
	case p.Layout > layer.RedisBloom:
		return errors.New("unknown layout")
	}
	return nil
}

// normalized returns the parameters as a filter keeps them.
func (p Params) normalized() Params {
	if p.Layout == layer.Blocked {
		p.ErrorRate = min(p.ErrorRate, MaxErrorRate)
	}
	p.Window = (p.Window + time.Millisecond - 1).Truncate(time.Millisecond)
	return p
}
