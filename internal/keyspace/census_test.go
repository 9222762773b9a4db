package keyspace

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/bloomd-io/bloomd/internal/filter/stack"
)

func TestTheCensusSortsFiltersByHowFullTheyAre(t *testing.T) {
	fixed, growing := stack.Params{ErrorRate: 1e-12, Capacity: 100}, stack.Params{ErrorRate: 1e-12, Capacity: 100, Expansion: 2}
	window := stack.Params{ErrorRate: 1e-12, Capacity: 100, Window: time.Minute}
	for _, c := range []struct {
		params stack.Params
		items  int
		later  time.Duration
		want   Census
	}{
		{fixed, 89, 0, Census{}}, {fixed, 90, 0, Census{NearFull: 1}}, {fixed, 100, 0, Census{NearFull: 1, Full: 1}},
		{growing, 100, 0, Census{NearGrowth: 1}}, {growing, 101, 0, Census{}}, {growing, 999, 0, Census{}},
		{growing, 1000, 0, Census{Overgrown: 1}}, {growing, 1400, 0, Census{NearGrowth: 1, Overgrown: 1}},
		{window, 100, 0, Census{NearFull: 1, Full: 1}}, {window, 100, 31 * time.Second, Census{}},
	} {
		synctest.Test(t, func(t *testing.T) {
			s, _ := start(t, Options{})
			s.Select(Databases - 1)
			must(t, s.Reserve([]byte("f"), c.params))
			add(t, s, "f", items("%d", 0, c.items))
			time.Sleep(c.later)
			got := s.k.Census()
			if got.At = (time.Time{}); got != c.want {
				t.Errorf("%d items in %+v: got %+v", c.items, c.params, got)
			}
		})
	}
}

func TestALargeKeyspaceIsCountedInTheBackground(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := start(t, Options{})
		for _, key := range items("%d", 0, promptCensus+1) {
			add(t, s, string(key), ownItems[:strict.Capacity])
		}
		first := s.k.Census().NearGrowth
		add(t, s, "one more", ownItems[:strict.Capacity])
		time.Sleep(time.Second)
		second := s.k.Census().NearGrowth
		synctest.Wait()
		if third := s.k.Census().NearGrowth; first != promptCensus+1 || second != first || third != first+1 {
			t.Errorf("counted %d, %d and %d", first, second, third)
		}
	})
}
