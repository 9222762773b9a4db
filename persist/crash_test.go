package persist

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

// A crash is what a disk may hold after the machine or the process has stopped.
type crash struct {
	fs          *vfs.MemFS
	before      errorfs.Op
	survival    int // the percentage of unsynced pages and names that reached the disk
	least, most int // steps of the workload that it must and may hold
}

// crashAtEveryWrite runs the workload, and passes check the crashes before each write and sync.
// Changes go on during snapshots: one at the creation of each table of chunks.
func crashAtEveryWrite(t *testing.T, mode Fsync, check func(crash)) {
	var (
		disk                       = vfs.NewCrashableMem()
		steps                      = workload()
		n                          node
		begun, acknowledged, saved atomic.Int64
		duringSnapshots            atomic.Int64
		saving                     atomic.Bool
		mu                         sync.Mutex
		random                     = rand.New(rand.NewPCG(1, uint64(mode)))
	)
	runChange := func() {
		must(t, commit(n.session, steps[begun.Add(1)-1]))
		acknowledged.Store(begun.Load())
	}
	hook := func(op errorfs.Op) error {
		if op.Kind.ReadOrWrite() != errorfs.OpIsWrite {
			return nil
		}
		if next := int(begun.Load()); op.Kind == errorfs.OpCreate && strings.Contains(op.Path, "chunks-1") &&
			saving.Load() && next < len(steps) && steps[next] != nil {
			duringSnapshots.Add(1)
			runChange()
		}
		mu.Lock()
		defer mu.Unlock()
		for _, survival := range []int{0, 30 + random.IntN(60), 100} {
			if testing.Short() && random.IntN(24) != 0 {
				continue
			}
			c := crash{before: op, survival: survival, least: int(acknowledged.Load())}
			if mode == EverySec && survival < 100 {
				c.least = int(saved.Load())
			}
			c.fs = disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: survival, RNG: random})
			c.most = int(begun.Load())
			check(c)
		}
		return nil
	}

	n = open(t, small(errorfs.Wrap(disk, errorfs.InjectorFunc(hook)), mode))
	for int(begun.Load()) < len(steps) {
		if steps[begun.Load()] != nil {
			runChange()
			continue
		}
		cut := begun.Add(1)
		saving.Store(true)
		must(t, n.Save())
		saving.Store(false)
		saved.Store(cut)
	}
	must(t, n.Close())
	if duringSnapshots.Load() == 0 {
		t.Error("no change was made during a snapshot")
	}
}

func TestCrashAtEveryWriteLosesNothingAcknowledged(t *testing.T) {
	states := expectedStates(t)
	for _, mode := range []Fsync{Always, EverySec} {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			crashes := 0
			crashAtEveryWrite(t, mode, func(c crash) {
				if crashes++; t.Failed() {
					return
				}
				if err := checkRecovery(t, c, states, crashes%8 == 0); err != nil {
					t.Errorf("crash %d, before operation %d on %s, with %d%% of unsynced data: %v",
						crashes, c.before.Kind, c.before.Path, c.survival, err)
				}
			})
			if t.Logf("%d crashes", crashes); crashes == 0 {
				t.Fail()
			}
		})
	}
}

func checkRecovery(t *testing.T, c crash, states []string, goOn bool) error {
	n, err := tryOpen(small(c.fs, Always))
	if err != nil {
		return err
	}
	defer n.CloseWithoutSave() //nolint:errcheck // the disk is thrown away
	got := state(t, n.keyspace)
	if !slices.Contains(states[c.least:c.most+1], got) {
		return fmt.Errorf("recovered\n%s\nwant the state after a step from %d to %d, such as\n%s", got, c.least, c.most, states[c.least])
	}
	if !goOn {
		return nil
	}
	// What the crash left must not come back later, through the journal or a snapshot.
	for _, finish := range []func() error{func() error { return commit(n.session, add("later", 0, 150)) }, n.Save} {
		if err := finish(); err != nil {
			return err
		}
		again, err := tryOpen(small(powerCut(c.fs), Always))
		if err != nil {
			return fmt.Errorf("after a second crash: %w", err)
		}
		got, want := state(t, again.keyspace), state(t, n.keyspace)
		if err := again.CloseWithoutSave(); err != nil || got != want {
			return fmt.Errorf("after a second crash (%w) recovered\n%s\nwant\n%s", err, got, want)
		}
	}
	return nil
}
