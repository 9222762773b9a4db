package conformance

import (
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// A bitmap of 200 MB. Its 500 items lie in 2 MB of small pages, but in nearly all of the huge ones.
const (
	sparseCapacity = "150000000"
	sparsePeak     = 150e6
)

var sparseItems = harness.Items("item", 500)

func sparseFill(c *harness.Session) {
	c.Must("BF.RESERVE", "f", "0.01", sparseCapacity)
	c.Add("f", sparseItems)
}

func sparseCheck(t *testing.T, server *harness.Server, when string) {
	t.Helper()
	needMemoryFigures(t)
	if peak := server.PeakMemory(); peak > sparsePeak {
		t.Fatalf("%s, memory peaked at %d MB", when, peak/1e6)
	}
}

func TestSparseFilterStaysSmall(t *testing.T) {
	server := harness.Start(t)
	check := func(key, when string) {
		t.Helper()
		server.Connect().Holds(key, sparseItems)
		sparseCheck(t, server, when)
	}
	sparseFill(server.Connect())
	check("f", "after the adds")
	server.Crash()
	check("f", "after a replay")
	server.Connect().Must("SAVE")
	server.Crash()
	check("f", "after loading a snapshot")

	from, to := server.Connect(), server.Connect()
	if err := from.Dump("f", func(chunk harness.Chunk) error { return to.Load("loaded", chunk) }); err != nil {
		t.Fatal(err)
	}
	check("loaded", "after loading a dump")
	to.Must("BF.RESERVE", "merged", "0.01", sparseCapacity)
	to.Add("merged", []string{"its own"})
	to.Must("BF.MERGE", "merged", "f")
	check("merged", "after a merge")
}

func TestSparseFilterStaysSmallInAGroup(t *testing.T) {
	g := harness.StartGroup(t, 3, longElectionTimeout...)
	sparseFill(g.Leader().Connect())
	groupAgrees(t, g.Nodes, "f")
	for _, node := range g.Nodes {
		sparseCheck(t, node.Server, "after the adds")
	}
}
