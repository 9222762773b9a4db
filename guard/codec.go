package guard

import (
	"encoding/json"

	"github.com/bloomd-io/bloomd/guard/internal/shared"
	"github.com/bloomd-io/bloomd/guard/internal/task"
)

// A Codec turns values into bytes for Redis, and back.
type Codec[V any] interface {
	Marshal(value V) ([]byte, error)
	Unmarshal(data []byte) (V, error)
}

// defaultCodec spares strings from JSON, which would mend invalid UTF-8.
type defaultCodec[V any] struct{}

func (defaultCodec[V]) Marshal(value V) ([]byte, error) {
	switch raw := any(&value).(type) {
	case *string:
		return []byte(*raw), nil
	case *[]byte:
		return *raw, nil
	}
	return json.Marshal(&value)
}

func (defaultCodec[V]) Unmarshal(data []byte) (value V, err error) {
	switch raw := any(&value).(type) {
	case *string:
		*raw = string(data)
	case *[]byte:
		*raw = data
	default:
		err = json.Unmarshal(data, &value)
	}
	return value, err
}

// encode returns what Redis is to hold for e, which is nothing if e is nil.
func (g *Guard[K, V]) encode(e *entry[K, V]) shared.Entry {
	if e == nil {
		return shared.Entry{}
	}
	payload := shared.Absent
	if e.found {
		err := task.Safely(func() error {
			data, err := g.options.Codec.Marshal(e.value)
			payload = shared.ValueTag + string(data)
			return err
		})
		if err != nil {
			g.codecFailed("a value cannot be encoded, and stays out of Redis", err)
			return shared.Entry{}
		}
	}
	now := g.now()
	return shared.Entry{Payload: payload, Fresh: e.fresh - now, Stale: e.stale - now}
}

// decode makes the call's result from what Redis held. A payload that it
// cannot read, such as an older program's, is ignored by the next read.
func (g *Guard[K, V]) decode(c *call[K, V], asOf instant) bool {
	e := g.newEntry(c, c.slot.Payload != shared.Absent, asOf, asOf+c.slot.Fresh, asOf+c.slot.Stale)
	if e.found {
		err := task.Safely(func() (err error) {
			e.value, err = g.options.Codec.Unmarshal([]byte(c.slot.Payload[len(shared.ValueTag):]))
			return err
		})
		if err != nil {
			g.codecFailed("a value in Redis cannot be decoded, and is loaded again", err)
			c.slot.Reject = c.slot.Payload
			return false
		}
	}
	c.entry, c.source = e, sharedHit
	return true
}

func (g *Guard[K, V]) codecFailed(message string, err error) {
	g.counters.add(cacheErrors)
	g.codecLog.Do(func() { g.options.Logger.Error(message, "error", err) })
}
