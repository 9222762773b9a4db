package guard

import (
	"encoding/json"
	"fmt"
	"reflect"

	"github.com/bloomd-io/bloomd/guard/internal/inspect"
)

// A Codec turns values into bytes for Redis, and back.
type Codec[V any] interface {
	Marshal(value V) ([]byte, error)
	Unmarshal(data []byte) (V, error)
}

// JSON is a Codec that uses encoding/json and accepts any loss. The default codec, in
// contrast, refuses a value that does not come back from JSON unchanged. Use JSON for
// types whose unencoded fields do not matter, such as a generated message's internal state.
type JSON[V any] struct{}

// Marshal implements Codec.
func (JSON[V]) Marshal(value V) ([]byte, error) { return json.Marshal(&value) }

// Unmarshal implements Codec.
func (JSON[V]) Unmarshal(data []byte) (value V, err error) {
	err = json.Unmarshal(data, &value)
	return value, err
}

// defaultCodec stores strings and byte slices as they are. All else it stores as
// JSON, but only a value that comes back from that unchanged.
type defaultCodec[V any] struct{}

func (c defaultCodec[V]) Marshal(value V) ([]byte, error) {
	switch raw := any(&value).(type) {
	case *string:
		return []byte(*raw), nil
	case *[]byte:
		return *raw, nil
	}
	data, err := JSON[V]{}.Marshal(value)
	if err != nil {
		return nil, err
	}
	decoded, err := c.Unmarshal(data)
	if err != nil {
		return nil, err
	}
	if field, differs := inspect.Difference(&value, &decoded); differs {
		return nil, fmt.Errorf("JSON does not keep %v%s; set the option Codec", reflect.TypeFor[V](), field)
	}
	return data, nil
}

func (defaultCodec[V]) Unmarshal(data []byte) (value V, err error) {
	switch raw := any(&value).(type) {
	case *string:
		*raw = string(data)
	case *[]byte:
		*raw = data
	default:
		return JSON[V]{}.Unmarshal(data)
	}
	return value, nil
}
