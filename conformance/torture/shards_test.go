package torture

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/bloomd-io/bloomd/internal/cluster/report"
	"github.com/bloomd-io/bloomd/internal/cluster/slot"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

func (c *client) shardReports() (shards []report.Shard, err error) {
	reply, err := c.call("CLUSTER", "REPORT")
	if err == nil {
		err = json.Unmarshal([]byte(reply.Text()), &shards)
	}
	return shards, err
}

// migrate begins to move ranges of slots.
func (c *client) migrate(ranges [][2]int, to string) error {
	words := []string{"CLUSTER", "MIGRATESLOTS", "SLOTSRANGE"}
	for _, bounds := range ranges {
		words = append(words, number(bounds[0]), number(bounds[1]))
	}
	_, err := c.call(append(words, "NODE", to)...)
	return err
}

// A mover moves the slots that the others write to from shard to shard, whatever else goes on. Any of its commands may fail.
type mover struct {
	*client
	moves int
	// The latest move takes this slot, among others, to this shard.
	slot   int
	target string
}

func (r *run) newMover() *mover { return &mover{client: r.newActor("mover").newClient()} }

func (m *mover) work() {
	defer m.close()
	for ; m.run.active(); m.sleep(400 * time.Millisecond) {
		if m.run.moving.TryLock() {
			m.move()
			m.run.moving.Unlock()
		}
	}
}

func (m *mover) move() {
	m.close()
	shards, err := m.shardReports()
	if err != nil {
		return
	}
	if slices.ContainsFunc(shards, func(s report.Shard) bool { return s.ID == m.target && s.SlotSet().Has(m.slot) }) {
		m.run.tally.add(slotMoves)
		m.target = ""
	}
	// No slot is without an owner, even in the middle of a move, so none may be emptied.
	if a := m.do("CLUSTER", "RECLAIMSLOTS", "DATALOSS"); !a.number(0) && !a.fails("") {
		m.failf("slots were reclaimed: %v", a)
	}
	source, target := pick(m.random, shards), pick(m.random, shards)
	moved := new(slot.Set)
	for _, key := range busyKeys(m.run.ledgers) {
		if at := slot.Of(key); source.SlotSet().Has(at) && m.intN(3) > 0 {
			moved.Add(at, at)
		}
	}
	if moved.Len() == 0 || source.ID == target.ID || m.migrate(report.Bounds(moved), target.ID) != nil {
		return
	}
	m.slot, m.target = report.Bounds(moved)[0][0], target.ID
	if m.moves++; m.moves%4 == 1 {
		m.cancel(source)
	}
}

func (m *mover) cancel(source report.Shard) {
	m.sleep(10 * time.Millisecond)
	c := m.at(pick(m.random, source.Nodes).Address)
	defer c.close()
	c.do("CLUSTER", "CANCELSLOTMIGRATIONS")
}

// movesEnded returns why a cluster is not at rest, with one owner for each slot.
func (r *run) movesEnded() error {
	if r.cluster == nil {
		return nil
	}
	r.admin.close()
	shards, err := r.admin.shardReports()
	owned, claims := new(slot.Set), 0
	for _, shard := range shards {
		if shard.Error != "" || shard.Move != nil || shard.Strays > 0 {
			return fmt.Errorf("a shard is not at rest: %+v, %+v", shard, shard.Move)
		}
		for _, bounds := range shard.Slots {
			owned.Add(bounds[0], bounds[1])
			claims += bounds[1] - bounds[0] + 1
		}
	}
	if err == nil && (len(shards) != len(r.shards) || owned.Len() != slot.Count || claims != slot.Count) {
		err = fmt.Errorf("%d shards have %d claims to %d slots: %+v", len(shards), claims, owned.Len(), shards)
	}
	return err
}

func (r *run) addShard(shard *harness.Group) {
	r.history.add("adding the shard of %d", shard.Nodes[0].Port)
	r.retryOn(r.otherShard(shard).Nodes[0], withPeerPort(shard.Nodes[0], "CLUSTER", "ADDSHARD")...)
}

func (r *run) otherShard(shard *harness.Group) *harness.Group {
	if r.shards[0] == shard {
		return r.shards[1]
	}
	return r.shards[0]
}

func (r *run) rebalance() {
	r.eventually("a rebalance", func() error { return r.tool(r.history, "cluster", "rebalance", url(pick(r.random, r.addresses()))) })
}

// removeAndAddShard begins to empty a shard during the faults.
func removeAndAddShard(o *round) {
	shard := pick(o.random, o.shards)
	c := o.brieflyAt(o.otherShard(shard).Nodes[0].Addr())
	remove := func() error {
		shards, err := c.shardReports()
		i := slices.IndexFunc(shards, func(s report.Shard) bool {
			return slices.ContainsFunc(s.Nodes, func(node report.Node) bool { return node.Address == shard.Nodes[0].Addr() })
		})
		switch {
		case i < 0:
			return err
		case len(shards[i].Slots) > 0:
			err = c.migrate(shards[i].Slots, shards[(i+1)%len(shards)].ID)
		default:
			_, err = c.call("CLUSTER", "REMOVESHARD", shards[i].ID)
		}
		return errors.Join(fmt.Errorf("the shard is still there: %+v, %+v", shards[i], shards[i].Move), err)
	}
	o.history.add("  with %d: %v", shard.Nodes[0].Port, remove())
	o.onFinish(func() {
		o.moving.Lock()
		defer o.moving.Unlock()
		defer c.close()
		c.close()
		c.timeout = harness.Patience
		o.eventually("removing a shard", remove)
		o.addShard(shard)
		o.rebalance()
	})
}
