package shards

import (
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/bloomd-io/bloomd/internal/cluster/report"
	"github.com/bloomd-io/bloomd/internal/cluster/slot"
)

// A layout is a cluster as its slots make it up.
type layout struct {
	shards int
	limits []int64 // of the first shards
	owner  [slot.Count]int
	memory [slot.Count]int64
}

// newLayout gives equal ranges to the first of the shards.
func newLayout(filled, shards int) *layout {
	l := &layout{shards: shards}
	for at := range l.owner {
		l.owner[at] = at * filled / slot.Count
	}
	return l
}

func (l *layout) report() (shards []report.Shard, memory []int64) {
	shards, memory = make([]report.Shard, l.shards), make([]int64, l.shards)
	sets := make([]slot.Set, l.shards)
	for at, i := range l.owner {
		if sets[i].Add(at, at); l.memory[at] > 0 {
			shards[i].Loads, memory[i] = append(shards[i].Loads, report.Load{Slot: at, Keys: 1, Memory: l.memory[at]}), memory[i]+l.memory[at]
		}
	}
	for i := range shards {
		shards[i].Slots = report.Bounds(&sets[i])
	}
	for i, limit := range l.limits {
		shards[i].MaxMemory = limit
	}
	return shards, memory
}

// carryOut plans, and returns how much that moves.
func (l *layout) carryOut(t rapid.TB, leaving int) (moved int64, moves []Move) {
	shards, _ := l.report()
	moves = Plan(shards, leaving)
	for _, move := range moves {
		for at := range move.Slots.All() {
			if l.owner[at] != move.From || move.To == leaving || leaving >= 0 && move.From != leaving {
				t.Fatalf("slot %d of shard %d goes from %d to %d", at, l.owner[at], move.From, move.To)
			}
			l.owner[at], moved = move.To, moved+l.memory[at]
		}
	}
	return moved, moves
}

func TestANewShardGetsItsShareAndNoMoreMoves(t *testing.T) {
	for _, filled := range []int{1, 2, 7, 40} {
		l, total := newLayout(filled, filled+1), int64(0)
		for at := range l.memory {
			l.memory[at] = 1000 + int64(at*7919%200)
			total += l.memory[at]
		}
		moved, _ := l.carryOut(t, -1)
		shards, memory := l.report()
		if share := total / int64(filled+1); moved > share+share/tolerance || slices.Max(memory)-slices.Min(memory) > share/tolerance*2 {
			t.Errorf("%d shards: %d bytes moved for a share of %d, and left %v", filled, moved, share, memory)
		}
		if ranges := len(shards[filled].Slots); ranges > 4*filled {
			t.Errorf("%d shards: the new one has %d ranges", filled, ranges)
		}
	}
}

func TestAnEmptyClusterSharesItsSlots(t *testing.T) {
	l := newLayout(1, 4)
	l.carryOut(t, -1)
	shards, _ := l.report()
	for _, shard := range shards {
		if len(shard.Slots) != 1 || shard.SlotSet().Len() != slot.Count/4 {
			t.Errorf("a shard has %v", shard.Slots)
		}
	}
}

func TestLargeFiltersMoveOnlyIfThatHelps(t *testing.T) {
	for _, c := range []struct {
		filters []int64
		shards  int
		moved   int64
	}{{[]int64{1000}, 2, 0}, {[]int64{1000, 100, 100}, 2, 200}, {[]int64{1000, 1000}, 5, 1000}, {[]int64{1000, 1000, 1000, 1000}, 2, 2000}} {
		l := newLayout(1, c.shards)
		copy(l.memory[5000:], c.filters)
		if moved, _ := l.carryOut(t, -1); moved != c.moved {
			t.Errorf("%v on %d shards: %d bytes move, want %d", c.filters, c.shards, moved, c.moved)
		}
	}
}

func TestAPlanLeavesNothingToPlan(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		filled, random := rapid.IntRange(1, 6).Draw(t, "filled"), rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		l := newLayout(filled, filled+rapid.IntRange(1, 3).Draw(t, "empty"))
		for range 1 << random.IntN(15) {
			l.memory[random.IntN(slot.Count)] += 1 << random.IntN(1+random.IntN(32))
		}
		_, before := l.report()
		l.carryOut(t, -1)
		_, after := l.report()
		if _, again := l.carryOut(t, -1); len(again) > 0 || slices.Max(after) > slices.Max(before) {
			t.Fatalf("%v became %v, and %d more moves are planned", before, after, len(again))
		}
		if l.carryOut(t, 0); slices.Contains(l.owner[:], 0) {
			t.Fatal("the shard that leaves keeps a slot")
		}
	})
}

func TestShardsGetSharesInProportionToMaxMemory(t *testing.T) {
	for _, weight := range []int64{0, 1000} {
		l := newLayout(1, 3)
		l.limits = []int64{20e6, 10e6, 50e6}
		for at := range l.memory {
			l.memory[at] = weight
		}
		check := func(eighths ...int) {
			shards, _ := l.report()
			for i, shard := range shards {
				if off := shard.SlotSet().Len() - eighths[i]*slot.Count/8; max(off, -off) > slot.Count/tolerance {
					t.Errorf("slots of %d bytes: shard %d has %d, want %d eighths", weight, i, shard.SlotSet().Len(), eighths[i])
				}
			}
		}
		l.carryOut(t, -1)
		check(2, 1, 5)
		if _, again := l.carryOut(t, -1); len(again) > 0 {
			t.Errorf("slots of %d bytes: %d more moves are planned", weight, len(again))
		}
		l.limits[1] = 20e6
		l.carryOut(t, 2)
		check(4, 4, 0)
	}
}
