package harness

import (
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strconv"
	"testing"

	"github.com/bloomd-io/bloomd/internal/cluster/report"
	"github.com/bloomd-io/bloomd/internal/cluster/slot"
)

// Cluster is groups that are the shards of one cluster, on one network that a test can break.
type Cluster struct {
	Shards []*Group
	t      testing.TB
	flags  []string
	net    *network
}

// StartCluster starts a number of shards, of size nodes each, and gives them equal ranges of slots, in their order.
func StartCluster(t testing.TB, shards, size int, flags ...string) *Cluster {
	t.Helper()
	c := &Cluster{t: t, flags: flags, net: newNetwork(t)}
	for range shards {
		c.NewShard(size)
	}
	for i, shard := range c.Shards {
		if shard.Start(); i > 0 {
			c.Add(shard)
			c.Move(i*slot.Count/shards, (i+1)*slot.Count/shards-1, shard)
		}
	}
	return c
}

// NewCluster returns groups of these sizes, which have been neither started nor joined.
func NewCluster(t testing.TB, sizes []int, flags ...string) *Cluster {
	t.Helper()
	c := &Cluster{t: t, flags: flags, net: newNetwork(t)}
	for _, size := range sizes {
		c.Shards = append(c.Shards, newGroup(t, c.net, size, flags))
	}
	return c
}

// NewShard launches a group with further flags, which is not in the cluster yet. Its Start waits for it.
func (c *Cluster) NewShard(size int, flags ...string) *Group {
	c.t.Helper()
	g := newGroup(c.t, c.net, size, slices.Concat(c.flags, flags))
	for _, node := range g.Nodes {
		node.Launch()
	}
	c.Shards = append(c.Shards, g)
	return g
}

// Nodes returns those of all shards.
func (c *Cluster) Nodes() (nodes []*Node) {
	for _, shard := range c.Shards {
		nodes = append(nodes, shard.Nodes...)
	}
	return nodes
}

// call runs a command on the first of some nodes that is running.
func (c *Cluster) call(nodes []*Node, args ...string) Reply {
	c.t.Helper()
	reply, err := nodes[slices.IndexFunc(nodes, func(node *Node) bool { return node.Running() })].Call(args...)
	check(c.t, err)
	return reply
}

// ID returns a shard's id.
func (c *Cluster) ID(shard *Group) string {
	c.t.Helper()
	return c.call(shard.Nodes, "CLUSTER", "MYSHARDID").Text()
}

// Add makes an empty group a shard.
func (c *Cluster) Add(shard *Group) {
	c.t.Helper()
	host, port, _ := net.SplitHostPort(shard.Nodes[0].RaftAddr)
	c.call(c.Nodes(), "CLUSTER", "ADDSHARD", host, port)
}

// BeginMove begins to move a range of slots, which one shard owns.
func (c *Cluster) BeginMove(first, last int, to *Group) {
	c.t.Helper()
	c.call(c.Nodes(), "CLUSTER", "MIGRATESLOTS", "SLOTSRANGE", strconv.Itoa(first), strconv.Itoa(last), "NODE", c.ID(to))
}

// Move moves a range of slots, and waits until the cluster is at rest.
func (c *Cluster) Move(first, last int, to *Group) {
	c.t.Helper()
	c.BeginMove(first, last, to)
	if reports := c.Rest(); c.ownerIn(reports, first) != to {
		c.t.Fatalf("the slots have not moved: %+v", reports)
	}
}

// Report returns what CLUSTER REPORT does.
func (c *Cluster) Report() (reports []report.Shard) {
	c.t.Helper()
	check(c.t, json.Unmarshal([]byte(c.call(c.Nodes(), "CLUSTER", "REPORT").Text()), &reports))
	return reports
}

// Rest waits until all shards answer, and none has a move or keys to drop. It returns their reports.
func (c *Cluster) Rest() (reports []report.Shard) {
	c.t.Helper()
	Eventually(c.t, func() error {
		reports = c.Report()
		for _, r := range reports {
			if r.Error != "" || r.Move != nil || r.Strays > 0 {
				return fmt.Errorf("a shard is not at rest: %+v, %+v", r, r.Move)
			}
		}
		return nil
	})
	return reports
}

// Owner returns the shard of a key, once the cluster is at rest.
func (c *Cluster) Owner(key string) *Group {
	c.t.Helper()
	return c.ownerIn(c.Rest(), slot.Of(key))
}

func (c *Cluster) ownerIn(reports []report.Shard, at int) *Group {
	for _, r := range reports {
		for _, shard := range c.Shards {
			if r.SlotSet().Has(at) && r.ID == c.ID(shard) {
				return shard
			}
		}
	}
	return nil
}

// Isolate cuts some nodes off from all other nodes of the cluster, until Heal. Clients still reach every node.
func (c *Cluster) Isolate(some ...*Node) {
	(&Group{Nodes: c.Nodes(), net: c.net}).Isolate(some...)
}

// Heal ends all partitions.
func (c *Cluster) Heal() { c.net.heal() }

// KeyIn returns a key that begins with prefix, and has a slot from first to last.
func KeyIn(prefix string, first, last int) string {
	for i := 0; ; i++ {
		if key := prefix + strconv.Itoa(i); first <= slot.Of(key) && slot.Of(key) <= last {
			return key
		}
	}
}
