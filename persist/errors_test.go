package persist

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

// forgetfulFS treats a failed sync as Linux does: the file's pages count as
// written from then on, so a later sync succeeds and does not save them.
type forgetfulFS struct{ vfs.FS }

func (fs forgetfulFS) OpenReadWrite(name string, category vfs.DiskWriteCategory, options ...vfs.OpenOption) (vfs.File, error) {
	file, err := fs.FS.OpenReadWrite(name, category, options...)
	return &forgetfulFile{File: file}, err
}

type forgetfulFile struct {
	vfs.File
	failed bool
}

func (f *forgetfulFile) SyncData() error {
	if f.failed {
		return nil
	}
	err := f.File.SyncData()
	f.failed = err != nil
	return err
}

func failing(disk vfs.FS, fails func(errorfs.Op) bool) vfs.FS {
	return forgetfulFS{errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind != errorfs.OpFileClose && fails(op) {
			return syscall.ENOSPC
		}
		return nil
	}))}
}

func isWrite(op errorfs.Op) bool { return op.Kind.ReadOrWrite() == errorfs.OpIsWrite }

// awaitWritable passes fake time until the store takes writes again.
func awaitWritable(t *testing.T, n node) {
	t.Helper()
	for range 100 {
		if n.Status().WriteError == nil && !n.Status().Saving {
			return
		}
		time.Sleep(100 * time.Millisecond)
	}
	t.Fatalf("writes did not resume: %+v", n.Status())
}

func TestErrorAtEveryOperationLosesNothing(t *testing.T) {
	states := expectedStates(t)
	for _, mode := range []Fsync{Always, EverySec} {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			stride := int64(13)
			if testenv.IsLong() {
				stride = 1
			} else if testing.Short() {
				stride = 199
			}
			for _, lasting := range []bool{false, true} {
				for first, reached := 1+int64(mode)*stride/2, true; reached && !t.Failed(); first += stride {
					synctest.Test(t, func(t *testing.T) { reached = failFrom(t, mode, first, lasting, states) })
				}
			}
		})
	}
}

// failFrom runs the workload on a disk that fails one operation or, if the fault
// lasts, all from that one until the step ends. It reports whether the workload got so far.
func failFrom(t *testing.T, mode Fsync, first int64, lasting bool, states []string) bool {
	var count, reads atomic.Int64
	var repaired atomic.Bool
	disk := vfs.NewCrashableMem()
	options := small(failing(disk, func(op errorfs.Op) bool {
		if !isWrite(op) && reads.Add(1)%16 != 0 { // there are many, and most are alike
			return false
		}
		k := count.Add(1)
		return !repaired.Load() && (k == first || k > first && lasting)
	}), mode)

	n, err := tryOpen(options)
	if err != nil {
		repaired.Store(true)
		n, err = tryOpen(options)
		must(t, err)
	}
	defer n.CloseWithoutSave() //nolint:errcheck // the disk is thrown away
	wantOnDisk := func(when string, want ...string) {
		recovered, err := tryOpen(small(powerCut(disk), Always))
		if err != nil {
			t.Fatalf("error at operation %d, %s: %v", first, when, err)
		}
		defer recovered.CloseWithoutSave() //nolint:errcheck // as above
		if got := state(t, recovered.keyspace); !slices.Contains(want, got) {
			t.Fatalf("error at operation %d, %s: recovered\n%s\nwant\n%s", first, when, got, want[len(want)-1])
		}
	}

	done := 0
	for i, step := range workload() {
		if step == nil && repaired.Load() {
			break // Close writes that snapshot
		}
		if done++; step == nil {
			err = n.Save()
		} else if err = commit(n.session, step); err != nil && !errors.Is(err, ErrUnwritable) {
			t.Fatalf("error at operation %d, step %d: %v", first, i, err)
		}
		if count.Load() < first || repaired.Swap(true) {
			must(t, err)
			continue
		}
		if mode == Always {
			wantOnDisk("while it lasts", states[i:i+2]...)
		}
		awaitWritable(t, n)
		if state(t, n.keyspace) != states[i+1] { // refused before it was made
			n.do(t, step)
		}
		time.Sleep(2 * time.Second)
		synctest.Wait()
		awaitWritable(t, n)
		wantOnDisk("after it", states[i+1])
	}
	repaired.Store(true)
	must(t, n.Close())
	wantOnDisk("at the end", states[done])
	return count.Load() >= first
}

func TestFailedAddIsDurableWhenRetried(t *testing.T) {
	faults := map[string]errorfs.OpKind{"write": errorfs.OpFileWriteAt, "sync": errorfs.OpFileSyncData}
	for name, kind := range faults {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var armed, broken atomic.Bool
				disk := vfs.NewCrashableMem()
				n := open(t, small(failing(disk, func(op errorfs.Op) bool {
					if op.Kind == kind && armed.Swap(false) {
						broken.Store(true)
					}
					return broken.Load() && isWrite(op)
				}), Always))
				n.do(t, add("f", 0, 10))

				armed.Store(true)
				for attempt := range 3 { // the first sets the bits, so the others have nothing to write
					if err := commit(n.session, add("f", 10, 20)); !errors.Is(err, ErrUnwritable) || !errors.Is(err, syscall.ENOSPC) {
						t.Fatalf("attempt %d on a failing disk: %v", attempt, err)
					}
					time.Sleep(3 * time.Second)
				}
				found := make([]bool, 10)
				if err := n.session.Contains([]byte("f"), items(0, 10), found); err != nil || slices.Contains(found, false) {
					t.Fatalf("a lookup on a failing disk: %v, %v", found, err)
				}

				broken.Store(false)
				awaitWritable(t, n)
				n.do(t, add("f", 10, 20))
				wantState(t, open(t, small(powerCut(disk), Always)).keyspace, state(t, n.keyspace))
			})
		})
	}
}

func TestFailedBackgroundSyncIsCuredByASnapshot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var armed atomic.Bool
		disk := vfs.NewCrashableMem()
		n := open(t, small(failing(disk, func(op errorfs.Op) bool {
			return op.Kind == errorfs.OpFileSyncData && armed.Swap(false)
		}), EverySec))
		n.do(t, add("f", 0, 10))
		armed.Store(true)
		time.Sleep(1500 * time.Millisecond)
		awaitWritable(t, n)
		if armed.Load() || n.Status().Saves != 1 {
			t.Fatalf("want a failed sync and one snapshot: %+v", n.Status())
		}
		wantState(t, open(t, small(powerCut(disk), Always)).keyspace, state(t, n.keyspace))
	})
}

func TestStartNeedsNoFreeSpace(t *testing.T) {
	disk := vfs.NewCrashableMem()
	n := open(t, small(disk, Always))
	n.do(t, add("f", 0, 500))
	must(t, n.Save())
	n.do(t, add("f", 500, 600))

	full := failing(powerCut(disk), func(op errorfs.Op) bool {
		return slices.Contains([]errorfs.OpKind{errorfs.OpCreate, errorfs.OpFileWrite, errorfs.OpFileWriteAt}, op.Kind)
	})
	wantState(t, open(t, small(full, Always)).keyspace, state(t, n.keyspace))
}

func TestLookupsGoOnWhileTheDiskHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var hanging atomic.Bool
		released := make(chan struct{})
		n := open(t, small(failing(vfs.NewMem(), func(errorfs.Op) bool {
			if hanging.Load() {
				<-released
			}
			return false
		}), Always))
		n.do(t, add("f", 0, 10))

		hanging.Store(true)
		done := make(chan error, 1)
		go func() { done <- commit(n.keyspace.NewSession(), add("f", 10, 20)) }()
		synctest.Wait()
		found := make([]bool, 10)
		must(t, commit(n.session, func(s *keyspace.Session) error { return s.Contains([]byte("f"), items(0, 10), found) }))
		if len(done) > 0 || slices.Contains(found, false) || n.Status().UnsavedBytes == 0 {
			t.Errorf("add returned: %t, found %v, status %+v", len(done) > 0, found, n.Status())
		}
		close(released)
		must(t, <-done)
	})
}

func TestOneSyncServesAllWaiters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var slow atomic.Bool
		released := make(chan struct{})
		n := open(t, small(failing(vfs.NewMem(), func(op errorfs.Op) bool {
			if op.Kind == errorfs.OpFileSyncData && slow.Swap(false) {
				<-released
			}
			return false
		}), Always))
		n.do(t, reserve("f", 1000))
		before := n.Status().Syncs

		slow.Store(true)
		done := make(chan error, 50)
		for i := range cap(done) {
			go func() { done <- commit(n.keyspace.NewSession(), add("f", i/2, i/2+1)) }() // every other one answers "seen"
			synctest.Wait()
		}
		if len(done) > 0 {
			t.Errorf("%d adds returned before the sync", len(done))
		}
		close(released)
		for range cap(done) {
			must(t, <-done)
		}
		if syncs := n.Status().Syncs - before; syncs != 2 {
			t.Errorf("%d syncs, want one for the first add and one for the rest", syncs)
		}
	})
}

func TestCloseFailsOnlyIfAChangeMayBeLost(t *testing.T) {
	for name, c := range map[string]struct {
		fails func(errorfs.Op) bool
		want  error
	}{
		"the snapshot fails": {func(op errorfs.Op) bool { return isWrite(op) && strings.Contains(op.Path, snapshotDir) }, nil},
		"the journal too":    {isWrite, syscall.ENOSPC},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var broken atomic.Bool
				disk := vfs.NewCrashableMem()
				n := open(t, small(failing(disk, func(op errorfs.Op) bool { return broken.Load() && c.fails(op) }), EverySec))
				n.do(t, add("f", 0, 10))
				want := state(t, n.keyspace)
				broken.Store(true)
				if err := n.Close(); !errors.Is(err, c.want) || n.history.saves != 0 {
					t.Fatalf("after %d snapshots, Close returned %v", n.history.saves, err)
				} else if err == nil {
					wantState(t, open(t, small(powerCut(disk), Always)).keyspace, want)
				}
			})
		})
	}
}
