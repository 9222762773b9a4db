package cluster

import (
	"testing"

	"github.com/bloomd-io/bloomd/internal/cluster/slot"
)

// A target drops what it has received if it is told Lost, so that answer must never follow a release.
func TestASourceTellsWhatBecameOfAMoveEvenAfterItsEnd(t *testing.T) {
	before := Map{"a", []Shard{{ID: "a"}, {ID: "b"}, {ID: "c"}}, []Range{{0, slot.Count - 1, "a", 1}}}
	move := Move{Source: "a", Target: "b", Serial: 5, Epoch: 2}
	move.Slots.Add(0, 9)
	elsewhere, fewer := move, move
	elsewhere.Target, fewer.Slots = "c", slot.Set{1}
	for name, c := range map[string]struct {
		state State
		want  Verdict
	}{
		"frozen":                 {State{Map: before, Move: move.in(Frozen)}, Later},
		"released":               {State{Map: before.after(&move), Move: move.in(Released)}, Done},
		"ended":                  {State{Map: before.after(&move)}, Done},
		"abandoned":              {State{Map: before}, Lost},
		"given to another since": {State{Map: before.after(&elsewhere)}, Lost},
		"given in part since":    {State{Map: before.after(&fewer)}, Lost},
	} {
		if got := c.state.outcome(&move).Verdict; got != c.want {
			t.Errorf("%s: the verdict is %d, want %d", name, got, c.want)
		}
	}
}
