package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// A mix is the soak's load: endless, but with a bounded amount of data alive.
// It takes 20 steps a second, which costs it and the server together under a tenth of a core.
type mix struct {
	node   *harness.Process
	client *harness.Client
	steps  int
	items  int
}

func newMix(node *harness.Process) (*mix, error) {
	client, err := node.Dial()
	if err != nil {
		return nil, err
	}
	return &mix{node: node, client: client}, pipeline(client,
		strings.Fields("BF.RESERVE window 0.001 1000000 WINDOW 10"),
		strings.Fields("BF.RESERVE large 0.01 20000000"),
		strings.Fields("BF.RESERVE shard 0.01 1000000"))
}

func (m *mix) runFor(duration time.Duration) error {
	pace := time.NewTicker(50 * time.Millisecond)
	defer pace.Stop()
	for end := time.Now().Add(duration); time.Now().Before(end); <-pace.C {
		m.steps++
		if err := m.step(); err != nil {
			return err
		}
	}
	return nil
}

func (m *mix) step() error {
	items := harness.Items(decimal(m.steps)+":", 500)
	for _, key := range []string{"window", "large", "growing", "shard"} {
		if err := pipeline(m.client, slices.Concat([]string{"BF.MADD", key}, items)); err != nil {
			return err
		}
		found, err := m.client.Call(slices.Concat([]string{"BF.MEXISTS", key}, items)...)
		if err != nil || strings.Count(string(found), ":1\r\n") != len(items) {
			return cmp.Or(err, fmt.Errorf("%q denies items that were just added", key))
		}
		m.items += 2 * len(items)
	}
	var commands [][]string
	for _, key := range items[:20] {
		commands = append(commands, []string{"MULTI"}, []string{"BF.ADD", key, "item"}, []string{"EXPIRE", key, "10"}, []string{"EXEC"})
	}
	if m.steps%500 == 0 {
		commands = append(commands,
			strings.Fields("BF.MERGE merged shard"), strings.Fields("RENAME merged previous"), strings.Fields("BF.CLEAR shard"),
			strings.Fields("BF.CLEAR large"), strings.Fields("DEL growing"), strings.Fields("SCAN 0 COUNT 1000"))
		if err := m.client.Dump("growing", func(harness.Chunk) error { return nil }); err != nil {
			return err
		}
	}
	return cmp.Or(pipeline(m.client, commands...), m.visit(items[0]))
}

// visit is a client that leaves everything unfinished: tracking, a watch, a dump and a transaction.
func (m *mix) visit(key string) error {
	visitor, err := m.node.Dial()
	if err != nil {
		return err
	}
	defer visitor.Close()
	return pipeline(visitor, []string{"HELLO", "3"}, []string{"CLIENT", "TRACKING", "ON"}, []string{"BF.EXISTS", "missing " + key, "item"},
		[]string{"WATCH", "unwritten " + key}, []string{"BF.SCANDUMP", key, "0"}, []string{"MULTI"}, []string{"BF.ADD", key, "queued"})
}
