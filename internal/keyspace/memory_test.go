package keyspace

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

func TestTheBudgetCoversWhatFiltersReallyTake(t *testing.T) {
	for _, c := range []struct {
		params  stack.Params
		key     string
		filters int
		items   int     // of each filter
		least   float64 // of what is charged, the share that they take
	}{
		{stack.Defaults, "%d", 50_000, 10, 0.8}, // just after the tables have doubled
		{stack.Defaults, "%d", 50_000, 1, 0.5},
		{stack.Params{ErrorRate: 0.01, Capacity: 10, Window: time.Hour}, "session:%025d", 50_000, 10, 0.8},
		{stack.Params{ErrorRate: 0.01, Capacity: 26_000}, "%d", 200, 10, 0.8},
	} {
		synctest.Test(t, func(t *testing.T) {
			before := testenv.LiveHeap()
			k := New(Options{Stored: true})
			k.Start(nil)
			defer k.Close()
			s := k.NewSession()
			held, added := items("%d", 0, c.items), make([]bool, c.items)
			// A window takes all that it holds only with three generations.
			for round := range 3 {
				time.Sleep(time.Duration(min(round, 1)) * c.params.Window / 2)
				for i := range c.filters {
					key := fmt.Appendf(nil, c.key, i)
					_, err := s.Add(key, held, added, &c.params)
					must(t, err)
					_, err = s.SetExpiry(key, time.Now().Add(9*time.Hour).UnixMilli(), nil)
					must(t, err)
				}
			}
			if taken, charged := testenv.LiveHeap()-before, s.Stats().Memory; taken > charged+charged/50 || float64(taken) < c.least*float64(charged) {
				t.Errorf("%+v: the filters take %d bytes, and %d are charged", c.params, taken, charged)
			}
		})
	}
}

func TestAWindowThatIsReservedIsNeverRefusedMemory(t *testing.T) {
	params := stack.Params{ErrorRate: 0.001, Capacity: 500, Expansion: 2, Window: time.Minute}
	rapid.Check(t, func(t *rapid.T) {
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		rapid.SyncTest(t, func(t *rapid.T) {
			s, log := start(t, Options{MaxMemory: params.Footprint() - 1})
			if err := s.Reserve([]byte("f"), params); !errors.Is(err, ErrMemory) {
				t.Fatalf("without room for three generations: %v", err)
			}
			s.k.SetMaxMemory(0)
			must(t, s.Reserve([]byte("f"), params))
			reserved := s.Stats().Memory
			s.k.SetMaxMemory(1)
			s.k.Close() // adds must not rest on the sweeper's being quick
			for round := range 20 {
				add := func() { add(t, s, "f", items(fmt.Sprint(round, " %d"), 0, 100)) }
				if random.IntN(2) == 0 {
					s.Atomically(add)
				} else {
					add()
				}
				if d, _ := s.Describe([]byte("f")); len(d.Layers) > 3 || s.Stats().Memory != reserved {
					t.Fatalf("%d layers take %d bytes, and %d were reserved", len(d.Layers), s.Stats().Memory, reserved)
				}
				time.Sleep(time.Duration(1+random.IntN(8)) * 15 * time.Second)
			}
			checkRecovery(t, s.k, newStore(), log)
		})
	})
}

func TestAnAddMovesOnlyItsOwnWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := start(t, Options{})
		s.k.Close() // as if the sweeper were behind
		keys, params := items("%d", 0, 2*sweepBatch), stack.Params{ErrorRate: 0.01, Capacity: 10, Window: time.Minute}
		for _, key := range keys {
			_, err := s.Add(key, keys[:1], []bool{false}, &params)
			must(t, err)
		}
		time.Sleep(time.Hour)
		add(t, s, string(keys[len(keys)-1]), keys[:1])
		if left := len(s.k.timers.due(s.k.timers.windows, s.k.clock.now(), len(keys))); left != len(keys)-1 {
			t.Errorf("the add waited for %d windows to move", len(keys)-left)
		}
	})
}
