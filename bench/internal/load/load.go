// Package load sends a server BF commands faster than it can answer them, and
// checks every reply. Items are encoded once; each round trip only copies
// them into place, and compares the reply with the one expected.
package load

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// Data says what the server holds. Ids from FirstAbsent on are never added.
type Data struct {
	Kind
	Keys int    // 0 for one filter
	Held uint32 // each filter holds the ids below this
	Room uint32 // adds use this many further ids, and the run ends with the last
}

// Key is the name of the filter when there is only one.
const Key = "f"

// NumberedKey returns the name of one of several filters.
func NumberedKey(n int) string {
	return string(binary.LittleEndian.AppendUint32([]byte(Key), uint32(n)))
}

// An Op says what the commands of a round trip do.
type Op int

const (
	Lookups Op = iota // of items at random, half of them held
	Misses            // lookups of items that are not held
	Adds              // of new items
	Mixed             // adds and lookups in turn
)

// A Workload is a set of connections, each of which repeats one round trip.
type Workload struct {
	Op          Op
	Batch       int // items per BF.MEXISTS or BF.MADD; 0 for BF.EXISTS and BF.ADD
	Pipeline    int // commands per round trip
	Connections int
	Transaction bool // wrap the round trip in MULTI and EXEC
	Scripted    bool // send EVALSHA, of a script that makes one call for each item. It answers as in RESP2
	RESP3       bool
	Background  bool // checked, but left out of Result.Items
	Timed       bool // fill Result.Latencies
}

// Writes reports whether the workload changes the filter.
func (w Workload) Writes() bool { return w.Op == Adds || w.Op == Mixed }

// Result is what a run did.
type Result struct {
	Items          int
	Elapsed        time.Duration
	Spun           time.Duration // of Elapsed, spent polling with nothing to do
	Absent         int           // lookups and adds of items that were not held
	FalsePositives int           // those of them that the server took as held
	Latencies      []time.Duration
}

// A Generator holds the connections of some workloads open between runs.
type Generator struct {
	// Spin has the generator poll for replies where it would sleep, for when it has a core
	// to itself. Waking it would cost the server up to a fifth of a small request.
	Spin bool

	streams []*stream
	poller  *poller // nil if each stream has a goroutine
}

// New connects the workloads.
func New(dial func() (*harness.Client, error), data Data, workloads ...Workload) (*Generator, error) {
	g := &Generator{}
	var usedIDs atomic.Uint32
	for _, workload := range workloads {
		for range workload.Connections {
			client, err := dial()
			if err != nil {
				return nil, errors.Join(err, g.Close())
			}
			g.streams = append(g.streams, newStream(client, data, workload, &usedIDs, uint64(len(g.streams))))
			greeting := []string{"PING"}
			if workload.RESP3 {
				greeting = []string{"HELLO", "3"}
			}
			if _, err := client.Call(greeting...); err != nil {
				return nil, errors.Join(err, g.Close())
			}
			if workload.Scripted {
				if err := workload.loadScripts(client); err != nil {
					return nil, errors.Join(err, g.Close())
				}
			}
		}
	}
	if _, encrypted := g.streams[0].conn.(*tls.Conn); !encrypted {
		var err error
		if g.poller, err = newPoller(g.streams); err != nil {
			return nil, errors.Join(err, g.Close())
		}
	}
	return g, nil
}

// Run sends requests until ctx ends or the ids for adds run out, and waits for the last replies.
func (g *Generator) Run(ctx context.Context) (Result, error) {
	ctx, exhausted := context.WithCancel(ctx)
	defer exhausted()
	for _, s := range g.streams {
		s.result = Result{}
	}
	next := func(s *stream) bool {
		if ctx.Err() == nil && !s.encode() {
			exhausted()
			return false
		}
		return s.pending
	}
	start := time.Now()
	var total Result
	var err error
	if g.poller != nil {
		g.poller.spin, g.poller.spun = g.Spin, 0
		err = g.poller.run(next)
		total.Spun = g.poller.spun
	} else {
		err = g.runGoroutines(next)
	}
	total.Elapsed = time.Since(start)
	for _, s := range g.streams {
		total.Items += s.result.Items
		total.Absent += s.result.Absent
		total.FalsePositives += s.result.FalsePositives
		total.Latencies = append(total.Latencies, s.result.Latencies...)
	}
	slices.Sort(total.Latencies)
	return total, err
}

func (g *Generator) runGoroutines(next func(*stream) bool) error {
	var group errgroup.Group
	for _, s := range g.streams {
		group.Go(func() error {
			for next(s) {
				if err := s.conn.SetDeadline(time.Now().Add(harness.Patience)); err != nil {
					return err
				}
				if _, err := s.conn.Write(s.request); err != nil {
					return err
				}
				for s.pending {
					n, err := s.conn.Read(s.space())
					if err == nil {
						err = s.received(n)
					}
					if err != nil {
						return err
					}
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// Close closes the connections.
func (g *Generator) Close() error {
	for _, s := range g.streams {
		s.conn.Close()
	}
	if g.poller != nil {
		return g.poller.close()
	}
	return nil
}
