package conformance

import (
	"context"
	"fmt"
	"maps"
	"math"
	"math/bits"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

// historyItems is how many items a key can get. With so few at a rate of 1e-9, a filter is an exact set.
const historyItems = 8

type historyCall struct {
	command, key string
	item         int
}

func (c historyCall) args() []string {
	if c.command == "DEL" || c.command == "BF.CARD" {
		return []string{c.command, c.key}
	}
	return []string{c.command, c.key, strconv.Itoa(c.item)}
}

func (c historyCall) writes() bool { return c.command == "BF.ADD" || c.command == "DEL" }

// historyUnknown is the answer of a write whose fate the client never learnt. It may take effect at any later time.
const historyUnknown = -1

// historyModel is a set of items for each key, as a bit mask.
var historyModel = porcupine.Model{
	Partition: func(history []porcupine.Operation) [][]porcupine.Operation {
		byKey := map[string][]porcupine.Operation{}
		for _, operation := range history {
			key := operation.Input.(historyCall).key
			byKey[key] = append(byKey[key], operation)
		}
		return slices.Collect(maps.Values(byKey))
	},
	Init: func() any { return uint(0) },
	Step: func(state, input, output any) (bool, any) {
		set, call := state.(uint), input.(historyCall)
		var want uint
		switch call.command {
		case "BF.ADD":
			want, set = ^set>>call.item&1, set|1<<call.item
		case "BF.EXISTS":
			want = set >> call.item & 1
		case "BF.CARD":
			want = uint(bits.OnesCount(set))
		case "DEL":
			want, set = min(set, 1), 0
		}
		return output == historyUnknown || output == int(want), set
	},
}

// A history is what concurrent clients saw of a group that was being broken.
type history struct {
	t     *testing.T
	began time.Time
	epoch atomic.Int64 // part of the keys, so that no key gathers too many unknown writes to be checked

	mu         sync.Mutex
	operations []porcupine.Operation
	ledger     []string // items that were acknowledged in the filter "ledger", which nothing deletes
}

// client keeps to one node, through all that happens to it.
func (h *history) client(ctx context.Context, id int, addr string, random *rand.Rand, commands []string) {
	for ctx.Err() == nil {
		c, err := harness.Dial(addr)
		for ; err == nil && ctx.Err() == nil; time.Sleep(time.Duration(random.IntN(8000)) * time.Microsecond) {
			if command := commands[random.IntN(len(commands))]; strings.HasPrefix(command, "ledger") {
				err = h.useLedger(c, command == "ledger add", random)
			} else {
				err = h.call(c, id, historyCall{command, fmt.Sprint(h.epoch.Load(), ":", random.IntN(2)), random.IntN(historyItems)})
			}
		}
		if c != nil {
			c.Close()
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func (h *history) call(c *harness.Client, id int, call historyCall) error {
	operation := porcupine.Operation{ClientId: id, Input: call, Call: int64(time.Since(h.began))}
	reply, err := c.Do(call.args()...)
	operation.Output, operation.Return = int(reply.Int()), int64(time.Since(h.began))
	switch code, _, _ := strings.Cut(reply.Text(), " "); {
	case code == "CLUSTERDOWN" || code == "MOVED" || err != nil && !call.writes():
		return err // left out, so the check fails if it had an effect
	case code == "UNCERTAIN" && call.writes() || err != nil:
		operation.Output, operation.Return = historyUnknown, math.MaxInt64
	case reply.Int() < 0:
		h.t.Errorf("%q: got %q", call.args(), reply)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.operations = append(h.operations, operation)
	return err
}

// useLedger adds a new item, or looks up the latest one that any client has added.
func (h *history) useLedger(c *harness.Client, add bool, random *rand.Rand) error {
	if add {
		item := strconv.FormatUint(random.Uint64(), 36)
		reply, err := c.Do("BF.ADD", "ledger", item)
		h.mu.Lock()
		defer h.mu.Unlock()
		if reply.True() {
			h.ledger = append(h.ledger, item)
		} else if reply.False() {
			h.t.Errorf("the new item %s was reported as seen", item)
		}
		return err
	}
	h.mu.Lock()
	item := h.ledger[len(h.ledger)-1]
	h.mu.Unlock()
	reply, err := c.Do("BF.EXISTS", "ledger", item)
	if reply.False() {
		h.t.Errorf("%s denied the acknowledged item %s", c.RemoteAddr(), item)
	}
	return err
}

// A historyFault breaks a group, and returns how to mend it.
type historyFault struct {
	name     string
	failover bool
	inflict  func(g *harness.Group, victim *harness.Node) (mend func())
}

func historyKill(_ *harness.Group, victim *harness.Node) func() {
	victim.Kill()
	return victim.Start
}

func historyPause(_ *harness.Group, victim *harness.Node) func() {
	victim.Pause()
	return victim.Resume
}

func historyIsolate(g *harness.Group, victim *harness.Node) func() {
	g.Isolate(victim)
	return g.Heal
}

var historyFaults = []historyFault{
	{"kill the leader", true, historyKill},
	{"pause the leader", true, historyPause},
	{"isolate the leader", true, historyIsolate},
	{"deafen the leader", true, func(g *harness.Group, victim *harness.Node) func() {
		for _, node := range g.Without(victim) {
			g.Block(node, victim)
		}
		return g.Heal
	}},
	{"stop the leader", true, func(_ *harness.Group, victim *harness.Node) func() {
		victim.Stop()
		return victim.Start
	}},
	{"wipe the leader", true, func(_ *harness.Group, victim *harness.Node) func() {
		victim.Wipe()
		return victim.Start
	}},
	{"kill a follower", false, historyKill},
	{"pause a follower", false, historyPause},
	{"isolate a follower", false, historyIsolate},
}

// historyRun inflicts all faults, in random order, again and again until that many failovers have passed.
func historyRun(t *testing.T, size, failovers int, flags ...string) {
	seed := testenv.Seeds(t, 1)[0]
	g := harness.StartGroup(t, size, append(flags, "--bf-error-rate", "1e-9")...)
	groupEventually(t, g.Nodes[0].Connect(), "BF.ADD", "ledger", "first")
	h := &history{t: t, began: time.Now(), ledger: []string{"first"}}

	var clients sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer clients.Wait()
	defer g.Heal()
	defer stop()
	// The readers are never held up by a write, so they go on asking a leader that has been replaced.
	reads := []string{"BF.EXISTS", "BF.EXISTS", "BF.CARD", "ledger lookup"}
	mixed := []string{"BF.ADD", "BF.ADD", "BF.ADD", "BF.ADD", "DEL", "BF.EXISTS", "ledger add", "ledger add"}
	for id := range 3 * size {
		commands, random := [][]string{mixed, mixed, reads}[id/size], rand.New(rand.NewPCG(seed, uint64(id)))
		clients.Go(func() { h.client(ctx, id, g.Nodes[id%size].Addr(), random, commands) })
	}

	random, outages := rand.New(rand.NewPCG(seed, math.MaxUint64)), map[string][]time.Duration{}
	for passed := 0; passed < failovers; {
		for _, i := range random.Perm(len(historyFaults)) {
			fault := historyFaults[i]
			outages[fault.name] = append(outages[fault.name], h.runFault(g, fault, random))
			if fault.failover {
				passed++
			}
		}
	}
	stop()
	clients.Wait()
	groupHolds(t, g.Nodes, "ledger", h.ledger)
	groupAgrees(t, g.Nodes, "ledger")
	h.check(seed)
	for _, name := range slices.Sorted(maps.Keys(outages)) {
		times := slices.Sorted(slices.Values(outages[name]))
		t.Logf("%-18s %3d times: writes resumed after %v (median), %v (most)", name, len(times), times[len(times)/2], times[len(times)-1])
	}
}

// runFault inflicts a fault and mends it. It returns how long the other nodes took no write.
func (h *history) runFault(g *harness.Group, fault historyFault, random *rand.Rand) time.Duration {
	victim := g.Leader()
	if !fault.failover {
		victim = g.Without(victim)[random.IntN(len(g.Nodes)-1)]
	}
	probe := g.Without(victim)[0].Connect()
	defer probe.Close()
	_, _ = probe.Do("BGSAVE") // so that faults meet snapshots
	h.epoch.Add(1)
	time.Sleep(time.Duration(100+random.IntN(100)) * time.Millisecond)

	inflicted := time.Now()
	mend := fault.inflict(g, victim)
	groupEventually(h.t, probe, "BF.ADD", "probe", inflicted.String())
	outage := time.Since(inflicted).Round(time.Millisecond)
	time.Sleep(time.Duration(random.IntN(500)) * time.Millisecond)
	mend()
	g.Leader()
	time.Sleep(100 * time.Millisecond)
	return outage
}

func (h *history) check(seed uint64) {
	result, details := porcupine.CheckOperationsVerbose(historyModel, h.operations, 2*time.Minute)
	unknown := len(h.operations) - len(slices.DeleteFunc(slices.Clone(h.operations), func(o porcupine.Operation) bool { return o.Output == historyUnknown }))
	h.t.Logf("seed %d: %d operations, %d of unknown fate, %d more acknowledged adds: %s", seed, len(h.operations), unknown, len(h.ledger), result)
	if result != porcupine.Ok || len(h.operations) < 100 {
		path := filepath.Join(h.t.ArtifactDir(), "history.html")
		h.t.Fatalf("the history is too short, or not linearizable: go test -artifacts keeps %s (%v)", path, porcupine.VisualizePath(historyModel, details, path))
	}
}

func TestGroupHistoryIsLinearizable(t *testing.T) {
	t.Parallel()
	historyRun(t, 3, 1)
}

func TestGroupHistoryOfAHundredFailovers(t *testing.T) {
	testenv.Long(t)
	historyRun(t, 3, 100)
}

func TestGroupHistoryOfFiveNodes(t *testing.T) {
	testenv.Long(t)
	historyRun(t, 5, 24)
}

func TestGroupHistoryModelRejectsADenialAndARepeatedWrite(t *testing.T) {
	add, exists := historyCall{"BF.ADD", "k", 3}, historyCall{"BF.EXISTS", "k", 3}
	for _, wrong := range [][]porcupine.Operation{
		{{Input: add, Output: 1, Call: 1, Return: 2}, {Input: exists, Output: 0, Call: 3, Return: 4}},
		{{Input: add, Output: 0, Call: 1, Return: 2}},
	} {
		if porcupine.CheckOperations(historyModel, wrong) {
			t.Errorf("the model accepts %v", wrong)
		}
	}
}
