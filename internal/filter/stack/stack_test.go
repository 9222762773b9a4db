package stack

import (
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/bloomd-io/bloomd/internal/filter/layer"
)

func TestLayersShareTheErrorBudget(t *testing.T) {
	for _, params := range []Params{
		{ErrorRate: 0.25, Capacity: 1, Expansion: 1},
		{ErrorRate: 1e-9, Capacity: 1000, Expansion: 2},
		{ErrorRate: MinErrorRate, Capacity: 1, Expansion: MaxExpansion},
	} {
		shape := params.firstShape()
		total := 0.0
		for depth := range 2000 {
			if depth > 0 {
				shape = params.nextShape(depth, shape)
			}
			total += shape.ErrorRate
			if err := shape.Validate(); err != nil {
				t.Fatalf("%+v, layer %d: %v", params, depth, err)
			}
		}
		if total > params.ErrorRate || total < 0.99*params.ErrorRate {
			t.Errorf("%+v: the layers' rates sum to %g", params, total)
		}
	}
}

func TestAnImportedFilterStopsWhereItsRateUnderflows(t *testing.T) {
	var s Stack
	var w Writer
	err := s.Init(Params{ErrorRate: 0.01, Capacity: 1, Expansion: 1, Layout: layer.RedisBloom}, &w)
	for i := 0; err == nil && i < 100_000; i++ {
		_, err = s.AddOne(strconv.Itoa(i), &w)
	}
	if layers := len(s.Levels()); !errors.Is(err, ErrTooDeep) || layers < 1000 {
		t.Errorf("%d layers: %v", layers, err)
	}
}

func TestARestartWithAnEarlierClockForgetsNothing(t *testing.T) {
	var s Stack
	w := Writer{Now: 1_000_000}
	if err := s.Init(Params{ErrorRate: 1e-9, Capacity: 10, Expansion: 2, Window: time.Second}, &w); err != nil {
		t.Fatal(err)
	}
	for _, w.Now = range []int64{1_000_000, 5000, 9000} {
		if _, err := s.AddOne(strconv.FormatInt(w.Now, 10), &w); err != nil || s.Retire(&w) != nil {
			t.Fatal(err)
		}
	}
	for _, item := range []string{"1000000", "5000", "9000"} {
		if !s.ContainsOne(item, 9000) || !s.ContainsOne(item, 1_001_000) {
			t.Errorf("%s is forgotten", item)
		}
	}
}
