package torture

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// The docs ask for 48 MiB beside the filters and the clients.
const (
	maxMemory     = 48 << 20
	clientsMemory = 32 << 20
	memoryLimit   = maxMemory + clientsMemory + 48<<20
	diskMegabytes = 128
)

// A deployment is the servers of a run. A single node is a shard of one, with no group's flags.
type deployment struct {
	shards    []*harness.Group
	cluster   *harness.Cluster // nil for a node or a group
	everyNode []*harness.Node  // with those that have been replaced
	disks     map[*harness.Node]string
	freeDisks []string               // of nodes that have been replaced
	stopped   map[*harness.Node]bool // by the test
	clients   atomic.Pointer[[]string]

	mostMemory, mostDisk int64
}

func (r *run) single() bool { return r.name == "node" }

// addresses is safe for all actors.
func (r *run) addresses() []string { return *r.clients.Load() }

func (r *run) nodes() (nodes []*harness.Node) {
	for _, shard := range r.shards {
		nodes = append(nodes, shard.Nodes...)
	}
	return nodes
}

func (r *run) publishAddresses() {
	var addresses []string
	for _, node := range r.nodes() {
		addresses = append(addresses, node.Addr())
		if !slices.Contains(r.everyNode, node) {
			r.everyNode = append(r.everyNode, node)
		}
	}
	r.clients.Store(&addresses)
}

func (r *run) usersFile() string { return filepath.Join(r.dir, "users.acl") }

func (r *run) writeUsers() {
	var text strings.Builder
	for id := range ownerCount {
		fmt.Fprintf(&text, "user %s on >%[1]s +@all ~{%[1]s}* %%R~*\n", userOf(id))
	}
	r.must(os.WriteFile(r.usersFile(), []byte(text.String()), 0o600))
}

func (r *run) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *run) flags() []string {
	return []string{
		"--aclfile", r.usersFile(), "--bf-error-rate", exactRate, "--bf-initial-size", number(defaultShape.capacity),
		"--maxmemory", number(maxMemory), "--maxmemory-clients", number(clientsMemory), "--memory-limit", number(memoryLimit),
	}
}

func (r *run) startNode() {
	r.shards = []*harness.Group{{Nodes: []*harness.Node{{Server: harness.New(r.t, r.flags()...)}}}}
	r.startFrom("format-1-node", 1, r.nodes())
}

// startGroup leaves one node on the machine's own disk, where syncs take time and only the server limits its files.
func (r *run) startGroup() {
	r.shards = []*harness.Group{harness.NewGroup(r.t, 3, append(r.flags(), "--peer-secret", "the secret of a tortured group")...)}
	r.startFrom("format-1-group", 3, r.nodes()[1:])
}

// startCluster grows a single node's directory into two shards of three nodes, and one of one.
func (r *run) startCluster() {
	r.cluster = harness.NewCluster(r.t, []int{3, 3, 1}, r.flags()...)
	r.shards = r.cluster.Shards
	r.startFrom("format-1-node", 1, r.nodes()[1:])
	for _, shard := range r.shards[1:] {
		r.addShard(shard)
	}
	r.rebalance()
}

// startFrom starts all nodes, the first few of them on the directories of a fixture.
func (r *run) startFrom(fixture string, directories int, onSmallDisks []*harness.Node) {
	r.disks, r.stopped = map[*harness.Node]string{}, map[*harness.Node]bool{}
	for _, node := range onSmallDisks {
		r.useSmallDisk(node)
	}
	var servers []*harness.Server
	for _, node := range r.nodes()[:directories] {
		servers = append(servers, node.Server)
	}
	harness.UnpackFixture(r.t, fixture, servers...)
	r.publishAddresses()
	for _, node := range r.nodes() {
		node.Launch()
	}
	r.eventually("the start", r.settled)
}

func (r *run) useSmallDisk(node *harness.Node) {
	if len(r.freeDisks) == 0 {
		r.freeDisks = append(r.freeDisks, harness.SmallDisk(r.t, diskMegabytes))
	}
	r.disks[node], r.freeDisks = r.freeDisks[0], r.freeDisks[1:]
	node.Dir = filepath.Join(r.disks[node], "data")
}

func (r *run) kill(node *harness.Node) {
	r.checkRunning()
	r.checkResources(node)
	r.stopped[node] = true
	node.Kill()
}

func (r *run) launch(node *harness.Node) {
	r.history.add("starting %d", node.Port)
	delete(r.stopped, node)
	node.Launch()
}

func (r *run) checkRunning() {
	for _, node := range r.nodes() {
		if !node.Running() && !r.stopped[node] {
			output := node.Output()
			r.failf("the node on port %d has ended by itself:\n%s", node.Port, output[max(0, len(output)-3000):])
			r.t.FailNow()
		}
	}
}

// on runs a command on a node, over a connection of its own.
func (r *run) on(node *harness.Node, words ...string) (harness.Reply, error) {
	c := r.admin.at(node.Addr())
	defer c.close()
	return c.call(words...)
}

// settled returns why not all groups have their members, in step with a leader.
func (r *run) settled() (err error) {
	if r.single() {
		_, err = r.on(r.nodes()[0], "DBSIZE")
		return err
	}
	for _, shard := range r.shards {
		leader, err := shard.Settled()
		if err != nil {
			return err
		}
		if info, err := leader.Info(); err != nil || info["raft_members"] != number(len(shard.Nodes)) {
			return errors.Join(err, fmt.Errorf("the group of port %d has %s members", leader.Port, info["raft_members"]))
		}
	}
	return nil
}

// awaitRecovery waits until the servers, with no help, are in step and take writes through every node.
func (r *run) awaitRecovery() {
	r.moving.Lock()
	defer r.moving.Unlock()
	r.eventually("the recovery", func() error {
		if err := errors.Join(r.settled(), r.movesEnded()); err != nil {
			return err
		}
		for _, node := range r.nodes() {
			for _, key := range busyKeys(r.ledgers) {
				r.admin.close()
				probe := "{" + key + "}probe"
				r.admin.next = node.Addr()
				if a := r.admin.last(multi("EXEC", []string{"BF.ADD", probe, "item"}, []string{"DEL", probe})...); len(a.elements()) != 2 {
					return fmt.Errorf("a write through port %d was answered with %v", node.Port, a)
				}
			}
		}
		return nil
	})
	for _, node := range r.nodes() {
		r.checkResources(node)
	}
	r.fullDisksEnd.CompareAndSwap(never, now())
	r.history.add("recovered")
}

// busyKeys returns a name in each slot that the actors write to.
func busyKeys(ledgers []*ledger) (keys []string) {
	for _, l := range ledgers {
		keys = append(keys, l.key)
	}
	for id := range ownerCount {
		keys = append(keys, userOf(id))
	}
	return keys
}

// withPeerPort appends the host and the port at which peers reach a node.
func withPeerPort(node *harness.Node, words ...string) []string {
	host, port, _ := net.SplitHostPort(node.RaftAddr)
	return append(words, host, port)
}
