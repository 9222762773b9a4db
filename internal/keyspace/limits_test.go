package keyspace

import (
	"bytes"
	"errors"
	"math"
	"testing"
	"time"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/filter/layer"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
)

// tinyLayers describes a windowed filter of tiny layers, numbered from first.
func tinyLayers(first, layers uint64) stack.Description {
	d := stack.Description{Params: stack.Params{ErrorRate: 0.01, Capacity: 1, Expansion: 1, Window: time.Hour}}
	for i := range layers {
		d.Layers = append(d.Layers, stack.LayerState{Shape: layer.Size(1, 0.001), Number: first + i, Opened: stack.Now()})
	}
	return d
}

func TestAHeaderThatWouldBreakALaterChangeIsRefused(t *testing.T) {
	roomy, exact := tinyLayers(0, 1), tinyLayers(0, 1)
	roomy.Capacity, exact.ErrorRate = 1<<30, 1e-30
	for name, description := range map[string]stack.Description{
		"the next layer's number could not be read back":  tinyLayers(math.MaxInt64, 1),
		"one more layer could not be read back":           tinyLayers(0, 2*stack.MaxLayers),
		"a clear would take memory for a larger capacity": roomy,
		"a clear would take memory for a stricter rate":   exact,
	} {
		s, _ := start(t, Options{})
		if err := s.LoadChunk([]byte("f"), 1, dump.NewPlan(description, dump.Native).Header()); !errors.Is(err, ErrBadData) {
			t.Errorf("%s, and yet: %v", name, err)
		}
	}
	s, _ := start(t, Options{})
	must(t, s.LoadChunk([]byte("f"), 1, dump.NewPlan(tinyLayers(1<<40, stack.MaxLayers+3), dump.Native).Header()))
}

// shard starts a keyspace with room for a few copies of the filter "shard".
func shard(t *testing.T) (*Session, *memoryLog) {
	s, log := start(t, Options{MaxMemory: 16 << 20})
	must(t, s.Reserve([]byte("shard"), stack.Params{ErrorRate: 0.01, Capacity: 1_000_000}))
	add(t, s, "shard", items("%d", 0, 1000))
	return s, log
}

func TestATransactionsMergesStayWithinMaxMemory(t *testing.T) {
	s, log := shard(t)
	var err error
	s.Atomically(func() {
		for i := 0; i < 30 && err == nil; i++ {
			_, err = s.Delete(items("union%d", 0, 1))
			must(t, err)
			err = s.Merge([]byte("union0"), [][]byte{[]byte("shard")}, false)
		}
	})
	if size := len(log.records[len(log.records)-1]); !errors.Is(err, ErrMemory) || size > 8<<20 {
		t.Errorf("made a record of %d bytes: %v", size, err)
	}
	must(t, s.Merge([]byte("union0"), [][]byte{[]byte("shard")}, false))
}

func TestPipelinedMergesDoNotPileUpInTheLog(t *testing.T) {
	s, log := shard(t)
	must(t, s.Merge([]byte("union"), [][]byte{[]byte("shard")}, false))
	if log.waited != log.Tail() {
		t.Errorf("the log has written %d of %d records", log.waited, log.Tail())
	}
}

func TestAFullKeyspaceRefusesOnlyARenameToALongName(t *testing.T) {
	s, _ := shard(t)
	long := bytes.Repeat([]byte("k"), 1<<20)
	add(t, s, string(long), items("%d", 0, 1))
	s.k.SetMaxMemory(1)
	_, err := s.Rename([]byte("shard"), []byte("a somewhat longer name"), true)
	must(t, err)
	before := s.Stats().Memory
	if _, err := s.Rename([]byte("a somewhat longer name"), long[1:], true); !errors.Is(err, ErrMemory) || s.Stats().Memory != before {
		t.Errorf("memory went from %d to %d: %v", before, s.Stats().Memory, err)
	}
	_, err = s.Rename([]byte("a somewhat longer name"), long, true)
	must(t, err)
}

func TestAbandonedDumpsOfADeepFilterAreForgotten(t *testing.T) {
	s, _ := start(t, Options{})
	must(t, s.Reserve([]byte("f"), stack.Params{ErrorRate: 0.01, Capacity: 1, Expansion: 1}))
	add(t, s, "f", items("%d", 0, 2000))
	for range 500 {
		_, _, err := s.ScanDump([]byte("f"), 0)
		must(t, err)
	}
	held := 0
	for _, state := range s.k.dumps.states {
		held += len(state.plan.Description.Layers)
	}
	if held > 8*stack.MaxLayers {
		t.Errorf("the dumps describe %d layers", held)
	}
	_, err := scanDump(s, "f", func() {})
	must(t, err)
}
