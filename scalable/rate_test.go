package scalable_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/bloomd-io/bloomd/scalable"
)

func randomIDs(random *rand.Rand, n int) []string {
	items := make([]string, n)
	for i := range items {
		items[i] = strconv.FormatUint(random.Uint64(), 16)
	}
	return items
}

func TestTheRateAskedForIsDelivered(t *testing.T) {
	type filled struct {
		options scalable.Options
		items   int
	}
	cases := []filled{
		// Plain double hashing delivers 0.00096, 0.000082, 0.032 and 0.53 on these four.
		{scalable.Options{ErrorRate: 1e-6, Capacity: 10, NonScaling: true}, 10},
		{scalable.Options{ErrorRate: 1e-6, Capacity: 100, NonScaling: true}, 100},
		{scalable.Options{ErrorRate: 1e-4, Capacity: 2}, 5000},
		{scalable.Options{ErrorRate: 0.01, Capacity: 1, Expansion: 1}, 2000},

		{scalable.Options{ErrorRate: 0.01, Capacity: 100, Expansion: 1}, 102_000},
		{scalable.Options{ErrorRate: 0.01, Capacity: 1}, 1<<21 - 1},
		{scalable.Options{ErrorRate: 1e-9, Capacity: 100, Expansion: 1}, 102_000},
	}
	for _, rate := range []float64{0.25, 0.1, 0.01, 1e-3, 1e-4, 1e-6, 1e-9} {
		for _, capacity := range []int{1, 7, 100, 50_000} {
			cases = append(cases,
				filled{scalable.Options{ErrorRate: rate, Capacity: uint64(capacity), NonScaling: true}, capacity},
				filled{scalable.Options{ErrorRate: rate, Capacity: uint64(capacity)}, 7 * capacity})
		}
	}
	trials := 2_000_000
	if testing.Short() {
		cases, trials = cases[:4], 50_000
	}

	random := rand.New(rand.NewPCG(1, 1))
	pools := map[string][]string{"sequential": ids(0, 1<<21+trials), "random": randomIDs(random, 1<<21+trials)}
	for name, pool := range pools {
		for _, c := range cases {
			t.Run(fmt.Sprint(name, c.options, c.items), func(t *testing.T) {
				f, rate := mustNew(t, c.options), c.options.ErrorRate
				mustAdd(t, f, pool[:c.items])
				if held := present(f, pool[:c.items]); held != c.items {
					t.Fatalf("holds %d of %d", held, c.items)
				}
				// The bits give the exact rate, also where it is too low to count.
				if got := f.EstimatedErrorRate(); got > rate {
					t.Errorf("%d layers have a rate of %g", f.Layers(), got)
				}
				strangers := pool[c.items:][:int(min(float64(trials), 5000/rate, 1e8/float64(f.Layers())))]
				limit := rate * float64(len(strangers))
				if limit < 1000 {
					// So few that chance outweighs the sizing's margin.
					limit += 1 + 3*math.Sqrt(limit)
				}
				if wrong := present(f, strangers); float64(wrong) > limit {
					t.Errorf("%d layers admit %d of %d strangers", f.Layers(), wrong, len(strangers))
				}
			})
		}
	}
}

// RedisBloom takes -ln(rate)/ln²2 bits per item, and halves the rate of a filter that may grow.
func TestMemoryIsCloseToTheClassicFilter(t *testing.T) {
	const capacity = 1_000_000
	classic := func(rate float64) float64 { return -capacity * math.Log(rate) / (math.Ln2 * math.Ln2) / 8 }
	for rate := 0.02; rate >= 1e-9; rate *= 0.8 {
		growing := float64(mustNew(t, scalable.Options{ErrorRate: rate, Capacity: capacity}).Size()) / classic(rate/2)
		fixed := float64(mustNew(t, scalable.Options{ErrorRate: rate, Capacity: capacity, NonScaling: true}).Size()) / classic(rate)
		if growing > 1.05 || fixed > 1.11 {
			t.Errorf("at %g: %.3f times the classic size, and %.3f when non-scaling", rate, growing, fixed)
		}
	}
}
