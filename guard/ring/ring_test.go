package ring_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/bloomd-io/bloomd/guard/ring"
)

const keys = 50_000

func names(format string, n int) (nodes []string) {
	for i := range n {
		nodes = append(nodes, fmt.Sprintf(format, i))
	}
	return nodes
}

func place(nodes []string) []string {
	hash, homes := ring.New(nodes), names("guard:users:%d", keys)
	for i, key := range homes {
		homes[i] = hash.Get(key)
	}
	return homes
}

func TestTenNodesShareEvenly(t *testing.T) {
	for _, format := range []string{"%d", "shard%d", "10.0.0.%d:6379", "cache-%d.internal"} {
		held := map[string]int{}
		for _, node := range place(names(format, 10)) {
			held[node]++
		}
		most := float64(slices.Max(slices.Collect(maps.Values(held)))) / (keys / 10)
		t.Logf("%s: the fullest node holds %.3f times the mean", format, most)
		if most > 1.15 {
			t.Errorf("the nodes hold %v", held)
		}
	}
}

func TestEleventhNodeTakesItsShareAndMovesNoOtherKey(t *testing.T) {
	before, moved := place(names("n%d", 10)), 0
	for i, node := range place(names("n%d", 11)) {
		if node == "n10" {
			moved++
		} else if node != before[i] {
			t.Fatalf("a key moved from %s to %s", before[i], node)
		}
	}
	t.Logf("%d of %d keys moved", moved, keys)
	if share := float64(moved) / (keys / 11.0); share < 0.9 || share > 1.1 {
		t.Errorf("the new node took %.2f times its share", share)
	}
}

func TestDeadNodesKeysSpreadOverAllTheRest(t *testing.T) {
	nodes := names("n%d", 10)
	before, inherited := place(nodes), map[string]int{}
	slices.Reverse(nodes) // go-redis passes them in any order
	for i, node := range place(nodes[1:]) {
		if before[i] == nodes[0] {
			inherited[node]++
		} else if node != before[i] {
			t.Fatalf("a key moved from %s to %s", before[i], node)
		}
	}
	for _, node := range nodes[1:] {
		if share := float64(inherited[node]) / (keys / 10 / 9.0); share < 0.7 || share > 1.3 {
			t.Errorf("%s took %.2f times its share", node, share)
		}
	}
}

func TestEmptyRingHasNoNode(t *testing.T) {
	if node := ring.New(nil).Get("key"); node != "" {
		t.Errorf("got %q", node)
	}
}
