package torture

import (
	"os"
	"slices"
	"strings"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// changes are what an operator does on purpose, here in the middle of faults.
func (r *run) changes() []disturbance {
	changes := []disturbance{takeSnapshots, flushOtherDatabase}
	if r.single() {
		return append(changes, switchFsync)
	}
	changes = append(changes, failOver, replaceDisk, replaceNode, forgetAndMeet)
	if r.cluster != nil {
		changes = append(changes, removeAndAddShard)
	}
	return changes
}

// groups returns the shards that can do without a node.
func (r *run) groups() []*harness.Group {
	return slices.DeleteFunc(slices.Clone(r.shards), func(shard *harness.Group) bool { return len(shard.Nodes) < 3 })
}

func takeSnapshots(o *round) {
	for _, node := range o.free(o.nodes()) {
		o.try(node, "BGSAVE")
	}
}

// flushOtherDatabase must spare the databases of the owners and the ledgers.
func flushOtherDatabase(o *round) {
	c := o.brieflyAt("")
	c.db = 9
	defer c.close()
	a := c.last(multi("EXEC", []string{"BF.ADD", pick(o.random, busyKeys(o.ledgers)), "item"}, []string{"FLUSHDB"}, []string{"DBSIZE"})...)
	if got := a.elements(); !a.uncertain() && !a.refused() && (len(got) != 3 || !got[2].number(0)) {
		o.failf("a transaction with FLUSHDB was answered with %v", a)
	}
}

func switchFsync(o *round) {
	o.try(o.choose(o.free(o.nodes())), "CONFIG", "SET", "appendfsync", pick(o.random, []string{"everysec", "everysec", "always"}))
}

func failOver(o *round) {
	if nodes := o.free(pick(o.random, o.groups()).Nodes); len(nodes) > 0 {
		o.try(pick(o.random, nodes), "CLUSTER", "FAILOVER")
	} else {
		o.onFinish(func() { o.retryOn(pick(o.random, o.groups()[0].Nodes), "CLUSTER", "FAILOVER") })
	}
}

func replaceDisk(o *round) {
	shard := pick(o.random, o.groups())
	node := o.take(slices.DeleteFunc(slices.Clone(shard.Nodes), func(node *harness.Node) bool { return slices.Contains(o.filled, node) }))
	if node != nil {
		o.emptied = node
		o.kill(node)
		o.must(os.RemoveAll(node.Dir))
		o.launch(node)
	}
}

// replaceNode starts a fourth node during the faults, and removes another after them.
func replaceNode(o *round) {
	shard := pick(o.random, o.groups())
	old := o.choose(shard.Nodes)
	node := shard.NewNode()
	if o.disks[old] != "" {
		o.useSmallDisk(node)
	}
	o.taken, o.emptied = append(o.taken, node), node
	o.launch(node)
	o.publishAddresses()
	o.onFinish(func() {
		o.eventually("adding a node", o.settled)
		o.forget(node, old)
		o.kill(old)
		o.must(os.RemoveAll(old.Dir))
		if disk := o.disks[old]; disk != "" {
			o.freeDisks = append(o.freeDisks, disk)
		}
		shard.Remove(old)
		o.publishAddresses()
	})
}

func (r *run) forget(through, node *harness.Node) {
	r.history.add("removing %d", node.Port)
	c := r.patientlyAt(through.Addr())
	defer c.close()
	r.eventually("removing a node", func() error {
		if _, err := c.call("CLUSTER", "FORGET", node.RaftAddr); err != nil && !strings.Contains(err.Error(), "no such member") {
			return err
		}
		return nil
	})
}

func forgetAndMeet(o *round) {
	shard := pick(o.random, o.groups())
	node := o.choose(shard.Nodes)
	others := shard.Without(node)
	awaitReply := o.begin(o.choose(o.free(others)), "CLUSTER", "FORGET", node.RaftAddr)
	o.onFinish(func() {
		awaitReply() // or the removal could come after the MEET
		o.forget(others[0], node)
		o.retryOn(others[0], withPeerPort(node, "CLUSTER", "MEET")...)
	})
}
