package shards

import (
	"testing"

	"github.com/bloomd-io/bloomd/internal/cluster/report"
)

func TestAssessTellsSlotsThatMoveFromThoseThatAreLostOrCopied(t *testing.T) {
	source := report.Shard{ID: "a", Slots: [][2]int{{10, 99}}}
	target := report.Shard{ID: "b", Slots: [][2]int{{100, 16383}}, Move: &report.Move{Source: "a", Target: "b", Slots: [][2]int{{0, 9}}, Complete: true}}
	if loss := Assess([]report.Shard{source, target}); !loss.None() {
		t.Errorf("during a move, %s have no owner", loss.Unowned())
	}
	source.Error = "silent"
	for _, shards := range [][]report.Shard{{source, target}, {target}} {
		if loss := Assess(shards); loss.Empty.String() != "10-99" || loss.Copied.String() != "0-9" {
			t.Errorf("%s are empty, and %s copied", loss.Empty, loss.Copied)
		}
	}
}
