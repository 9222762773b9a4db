package torture

import (
	"fmt"
	"slices"
	"time"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

func (r *run) faults() []disturbance {
	faults := []disturbance{killNode, killNode, killShard, stopNode, pauseNode, fillDisk, fillDisks, lowerMaxMemory, fillMemory, stallMirrors, runAwayScript, lockOutOwner}
	if !r.single() {
		faults = append(faults, isolateNode, isolateNode, blockOneWay, slowLink)
	}
	if r.cluster != nil {
		faults = append(faults, isolateShard)
	}
	return faults
}

func (o *round) crash(node *harness.Node) {
	o.kill(node)
	o.onHeal(func() { o.launch(node) })
}

func killNode(o *round) {
	if node := o.take(o.nodes()); node != nil {
		o.crash(node)
	}
}

func killShard(o *round) {
	nodes := pick(o.random, o.shards).Nodes
	for node := o.take(nodes); node != nil; node = o.take(nodes) {
		o.crash(node)
	}
}

func stopNode(o *round) {
	node := o.take(o.nodes())
	if node == nil {
		return
	}
	o.checkResources(node)
	c := o.patientlyAt(node.Addr())
	o.eventually("connecting", func() error { _, err := c.call("PING"); return err })
	c.send(pick(o.random, [][]string{{"SHUTDOWN"}, {"SHUTDOWN", "NOSAVE"}}))
	c.close()
	o.stopped[node] = true
	if err := node.Wait(); err != nil {
		o.failf("%v", err)
		o.t.FailNow()
	}
	o.onHeal(func() { o.launch(node) })
}

func pauseNode(o *round) {
	if node := o.take(o.nodes()); node != nil {
		node.Pause()
		o.onHeal(func() {
			o.history.add("resuming %d", node.Port)
			node.Resume()
		})
	}
}

func (o *round) partition(shard *harness.Group, nodes ...*harness.Node) {
	if o.cluster != nil {
		o.cluster.Isolate(nodes...)
	} else {
		shard.Isolate(nodes...)
	}
	o.healNetwork(shard)
}

func (o *round) healNetwork(shard *harness.Group) {
	o.onHeal(func() {
		o.sleep(400 * time.Millisecond)
		o.history.add("healing the network")
		shard.Heal()
	})
}

func isolateNode(o *round) {
	shard := pick(o.random, o.shards)
	o.partition(shard, o.choose(shard.Nodes))
}

func isolateShard(o *round) {
	shard := pick(o.random, o.shards)
	o.history.add("  with %d", shard.Nodes[0].Port)
	o.partition(shard, shard.Nodes...)
}

func blockOneWay(o *round) {
	shard := pick(o.random, o.groups())
	from := o.choose(shard.Nodes)
	shard.Block(from, o.choose(shard.Without(from)))
	o.healNetwork(shard)
}

func slowLink(o *round) {
	shard := pick(o.random, o.shards)
	node := o.choose(shard.Nodes)
	shard.Throttle(node, 2e6)
	o.onHeal(func() { shard.Throttle(node, 1e11) })
}

// smallDisks leaves out a node that is starting on an empty directory, since it could not set that up on a full disk.
func (o *round) smallDisks(among []*harness.Node) []*harness.Node {
	return slices.DeleteFunc(slices.Clone(among), func(node *harness.Node) bool { return o.disks[node] == "" || node == o.emptied })
}

// fill takes all free space of a node's disk. The function that it returns takes what has become free since.
func (o *round) fill(node *harness.Node) (again func()) {
	o.fullDisksEnd.Store(never)
	var frees []func()
	again = func() { frees = append(frees, harness.FillDisk(o.t, o.disks[node])) }
	again()
	o.filled = append(o.filled, node)
	o.onHeal(func() {
		o.history.add("freeing the disk of %d", node.Port)
		for _, free := range frees {
			free()
		}
	})
	return again
}

// useUpJournal writes to a shard until the room that its journals had set aside is gone, as the actors would only in minutes.
// Snapshots give room back meanwhile, which refills take.
func (o *round) useUpJournal(nodes []*harness.Node, refills ...func()) {
	if nodes = o.free(nodes); len(nodes) == 0 {
		return
	}
	c := o.brieflyAt(nodes[0].Addr())
	defer c.close()
	const itemBytes = 16 // in the journal
	keys, bytesLeft := busyKeys(o.ledgers), int(diskAllowanceAtRest)
	for items := 50_000; items > 0 && bytesLeft > 0 && len(keys) > 0; {
		key := "{" + keys[0] + "}waste"
		add := append([]string{"BF.MADD", key}, absentItems[:items]...)
		switch a := c.last(multi("EXEC", []string{"BF.RESERVE", key, "0.01", number(items)}, add, []string{"DEL", key})...); {
		case a.refusal() == "MISCONF" || a.refusal() == "OOM":
			items /= 8
		case a.uncertain() || a.refusal() == "CLUSTERDOWN":
			return
		case a.refused(): // the key is on another shard
			keys = keys[1:]
		default:
			bytesLeft -= max(items, 10_000) * itemBytes // small writes must end too
		}
		for _, refill := range refills {
			refill()
		}
	}
}

func fillDisk(o *round) {
	if node := o.choose(o.smallDisks(o.nodes())); node != nil {
		o.useUpJournal([]*harness.Node{node}, o.fill(node))
	}
}

func fillDisks(o *round) {
	nodes := pick(o.random, o.shards).Nodes
	var refills []func()
	for _, node := range o.smallDisks(nodes) {
		o.history.add("  on %d", node.Port)
		refills = append(refills, o.fill(node))
	}
	o.useUpJournal(nodes, refills...)
}

func lowerMaxMemory(o *round) {
	for _, node := range o.free(o.nodes()) {
		o.retryOn(node, "CONFIG", "SET", "maxmemory", number(max(1, o.figure(node, "used_memory")+int64(o.intN(4000))-2000)))
	}
	o.onFinishFirst(func() {
		for _, node := range o.nodes() {
			o.retryOn(node, "CONFIG", "SET", "maxmemory", number(maxMemory))
		}
	})
}

// fillMemory takes a shard to its maxmemory, with filters that have bits in every page.
func fillMemory(o *round) {
	c, tag, keys := o.brieflyAt(""), pick(o.random, busyKeys(o.ledgers)), []string{"DEL"}
	defer c.close()
	for capacity := 4_000_000; capacity > 100 && len(keys) < 50; {
		key := fmt.Sprintf("{%s}ballast%d", tag, len(keys))
		keys = append(keys, key)
		a := c.do(slices.Concat([]string{"BF.INSERT", key, "ERROR", "0.01", "CAPACITY", number(capacity), "ITEMS"}, absentItems[:1+capacity/1000])...)
		if a != unknown && a.fails("OOM") || a.refused() && a[0] == '*' {
			capacity /= 4
		} else if !a.something() || a == unknown {
			break
		}
	}
	// Deleting must work on full disks and memory, and the servers must recover with no other help.
	o.onFinishFirst(func() {
		o.eventually("deleting the ballast", func() error { _, err := o.admin.call(keys...); return err })
	})
}

func stallMirrors(o *round) {
	o.mirrorsStalled.Store(true)
	o.onHeal(func() { o.mirrorsStalled.Store(false) })
}

// runAwayScript deletes a ledger in a script that never ends, and that must be taken back.
func runAwayScript(o *round) {
	key, c := pick(o.random, o.ledgers).key, o.brieflyAt("")
	defer c.close()
	if _, err := c.call("EXISTS", key); err != nil {
		return
	}
	killer, reply := c.at(c.conn.RemoteAddr().String()), make(chan answer, 1)
	defer killer.close()
	if !killer.connect() {
		return
	}
	go func() {
		reply <- c.exchange([][]string{{"EVAL", "redis.call('DEL', KEYS[1]) redis.call('BF.ADD', KEYS[1], 'a') while true do end", "1", key}})[0]
	}()
	for len(reply) == 0 {
		time.Sleep(20 * time.Millisecond)
		killer.do("SCRIPT", "KILL")
	}
	if a := <-reply; !a.uncertain() && !a.refused() {
		o.failf("a script that was killed was answered with %v", a)
	}
}

func lockOutOwner(o *round) {
	user := userOf(o.intN(ownerCount))
	o.lockoutEnd.Store(never)
	o.onAll("ACL", "SETUSER", user, "resetkeys", "%R~*")
	o.onAll("CLIENT", "KILL", "USER", userOf(o.intN(ownerCount)))
	o.onFinish(func() {
		for _, node := range o.nodes() {
			o.retryOn(node, "ACL", "LOAD")
		}
		o.lockoutEnd.Store(now())
	})
}
