package stack

import (
	"errors"
	"math/rand/v2"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/bloomd-io/bloomd/internal/filter/layer"
)

type span struct{ from, to int }

func (s span) items() (items []string) {
	for i := s.from; i < s.to; i++ {
		items = append(items, strconv.Itoa(i))
	}
	return items
}

func filled(t rapid.TB, params Params, spans ...span) *Stack {
	s := new(Stack)
	if err := s.Init(params, new(Writer)); err != nil {
		t.Fatal(err)
	}
	fill(t, s, spans...)
	return s
}

func fill(t rapid.TB, s *Stack, spans ...span) {
	for _, span := range spans {
		if _, err := Add(s, span.items(), nil, new(Writer)); err != nil {
			t.Fatal(err)
		}
	}
}

func mustHold(t rapid.TB, s *Stack, spans ...span) {
	t.Helper()
	for _, span := range spans {
		for _, item := range span.items() {
			if !s.ContainsOne(item, 0) {
				t.Fatalf("%s is denied", item)
			}
		}
	}
}

func forceMerge(t rapid.TB, s, source *Stack) {
	t.Helper()
	u, err := PlanUnion([]View{s.View(), source.View()}, true)
	if err == nil {
		err = u.Apply(s, new(Writer))
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestAMergeThatChangesNoBitIsNeverRefused(t *testing.T) {
	for _, layout := range []layer.Layout{layer.Blocked, layer.RedisBloom} {
		// RedisBloom's small layers miss their error rates by far.
		for _, capacity := range []uint64{2, 100, 3000} {
			params := Params{ErrorRate: 0.001, Capacity: capacity, Expansion: 2, Layout: layout}
			s, other := filled(t, params, span{0, 10_000}), filled(t, params, span{10_000, 20_000})
			if err := s.Merge([]*Stack{filled(t, params, span{0, 10_000}), filled(t, params, span{0, 5000})}, new(Writer)); err != nil {
				t.Errorf("%+v, with its twin: %v", params, err)
			}
			forceMerge(t, s, other)
			var w Writer
			if err := s.Merge([]*Stack{other, filled(t, params)}, &w); err != nil || w.Changed {
				t.Errorf("%+v, past its error rate: changed %v, %v", params, w.Changed, err)
			}
		}
	}
}

func TestCopiesThatHaveGrownApartAreMerged(t *testing.T) {
	for _, layout := range []layer.Layout{layer.Blocked, layer.RedisBloom} {
		params := Params{ErrorRate: 0.01, Capacity: 1000, Expansion: 2, Layout: layout}
		common, left, right := span{0, 7500}, span{100_000, 106_000}, span{200_000, 206_000}
		s := filled(t, params, common, left)
		layers := len(s.Levels())
		if err := s.Merge([]*Stack{filled(t, params, common, right)}, new(Writer)); err != nil || len(s.Levels()) <= layers {
			t.Fatalf("%v: %d layers became %d: %v", layout, layers, len(s.Levels()), err)
		}
		mustHold(t, s, common, left, right)
	}
}

func TestAMergeKeepsTheErrorRateForGoodOrChangesNothing(t *testing.T) {
	var apart, refused int
	rapid.Check(t, func(t *rapid.T) {
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		params := Params{ErrorRate: 0.01, Capacity: 1000, Expansion: 1 + random.Uint32N(2)}
		held := []span{{0, random.IntN(2) * random.IntN(5000)}}
		own := func(n int) span { return span{n * 100_000, n*100_000 + random.IntN(4000)>>random.IntN(4)} }
		held = append(held, own(1))
		s := filled(t, params, held...)
		for n := 2; n < 6; n++ {
			more := own(n)
			source, before := filled(t, params, held[0], more), s.View()
			if err := s.Merge([]*Stack{source}, new(Writer)); err == nil {
				held = append(held, more)
				apart += min(max(len(s.Levels())-max(len(before.parts), len(source.Levels())), 0), 1)
			} else if refused++; !errors.Is(err, ErrMerge) || !s.View().Equal(before) {
				t.Fatalf("a refused merge changed the filter: %v", err)
			}
		}
		mustHold(t, s, held...)
		fill(t, s, span{-20_000, 0})
		if rate, d := s.Measure().ErrorRate, s.Describe(); rate > params.ErrorRate || d.Validate() != nil || d.ValidateImport() != nil {
			t.Fatalf("after growth the error rate is %g: %+v", rate, d)
		}
	})
	if apart == 0 || refused == 0 {
		t.Errorf("%d merges kept a layer apart, and %d were refused", apart, refused)
	}
}

func TestAForcedMergeLosesNothing(t *testing.T) {
	for _, layout := range []layer.Layout{layer.Blocked, layer.RedisBloom} {
		params := Params{ErrorRate: 0.01, Capacity: 500, Expansion: 2, Layout: layout}
		s := filled(t, params, span{0, 5000})
		forceMerge(t, s, filled(t, params, span{5000, 10_000}))
		forceMerge(t, s, filled(t, Params{ErrorRate: 0.001, Capacity: 3000, Layout: layout}, span{10_000, 12_000}))
		fill(t, s, span{12_000, 40_000})
		mustHold(t, s, span{0, 40_000})
		// Each filter's layers stay apart, so the rates add up and no more.
		if rate := s.Measure().ErrorRate; rate > 0.022 {
			t.Errorf("%v: the error rate is %g", layout, rate)
		}
	}
}

// A large merge tells by the views whether its destination has changed meanwhile.
func TestAMergeThatSetsABitChangesTheView(t *testing.T) {
	params := Params{ErrorRate: 0.01, Capacity: 10_000, Expansion: 2}
	for n := range 20 {
		s := filled(t, params, span{n * 5000, (n + 1) * 5000})
		before, held := s.View(), s.ContainsOne("-1", 0)
		if err := s.Merge([]*Stack{filled(t, params, span{-1, 0})}, new(Writer)); err != nil || s.View().Equal(before) != held {
			t.Errorf("filter %d, which held the item before (%v), has the wrong view: %v", n, held, err)
		}
	}
}
