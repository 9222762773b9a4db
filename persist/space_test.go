package persist

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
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

// A smallDisk is a file system of a fixed size, of which another program may take what is free.
type smallDisk struct {
	vfs.FS
	t    testing.TB
	size int64

	mu          sync.Mutex
	taken, peak int64 // by the other program, and by the data directory at most
}

func (d *smallDisk) used() (total int64) {
	if _, err := d.Stat(testDir); err == nil {
		for _, size := range listFiles(d.t, d.FS, testDir) {
			total += roundUp(size, blockBytes)
		}
	}
	return total
}

func (d *smallDisk) free() int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.size - d.taken - d.used()
}

func (d *smallDisk) locked(do func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	do()
}

func (d *smallDisk) fill() { d.locked(func() { d.taken = max(d.size-d.used(), 0) }) }

func (d *smallDisk) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{AvailBytes: uint64(max(d.free(), 0)), TotalBytes: uint64(d.size)}, nil
}

func (d *smallDisk) Rename(from, to string) error {
	d.mu.Lock() // or a count could see both names
	defer d.mu.Unlock()
	return d.FS.Rename(from, to)
}

func (d *smallDisk) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := d.FS.Create(name, category)
	return &smallFile{File: file, disk: d}, err
}

func (d *smallDisk) OpenReadWrite(name string, category vfs.DiskWriteCategory, _ ...vfs.OpenOption) (vfs.File, error) {
	file, err := d.FS.OpenReadWrite(name, category)
	return &smallFile{File: file, disk: d}, err
}

type smallFile struct {
	vfs.File
	disk   *smallDisk
	offset int64
}

func (f *smallFile) Write(data []byte) (int, error) {
	n, err := f.WriteAt(data, f.offset)
	f.offset += int64(n)
	return n, err
}

func (f *smallFile) WriteAt(data []byte, offset int64) (int, error) {
	d := f.disk
	d.mu.Lock()
	defer d.mu.Unlock()
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	if growth := roundUp(offset+int64(len(data)), blockBytes) - roundUp(info.Size(), blockBytes); growth > 0 {
		used := d.used() + growth
		if used+d.taken > d.size {
			return 0, syscall.ENOSPC
		}
		d.peak = max(d.peak, used)
	}
	return f.File.WriteAt(data, offset)
}

// addUntilRefused fails the test if the refused add changes anything.
func addUntilRefused(t *testing.T, n node, key string) {
	t.Helper()
	for from := 0; from < 5_000_000; from += 500 {
		tail := n.journal.Tail()
		if err := commit(n.session, add(key, from, from+500)); err != nil {
			if !errors.Is(err, ErrUnwritable) || !strings.Contains(err.Error(), "no space left") || n.journal.Tail() != tail {
				t.Fatalf("a refused add logged %d bytes: %v", n.journal.Tail()-tail, err)
			}
			return
		}
	}
	t.Fatal("a full disk took every add")
}

func settle() {
	time.Sleep(5 * time.Second)
	synctest.Wait()
}

func TestDeletionOnAFullDiskSurvivesACrashAtEveryWrite(t *testing.T) {
	for name, capacity := range map[string]uint64{"outgrown": 5_000_000, "filled by another program": 400_000} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var (
					memory           = vfs.NewCrashableMem()
					disk             = &smallDisk{FS: memory, t: t, size: 3 << 20}
					random           = rand.New(rand.NewPCG(3, capacity))
					watching, acked  atomic.Bool
					mu               sync.Mutex
					crashes, unacked []*vfs.MemFS
				)
				n := open(t, standard(errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
					mu.Lock()
					defer mu.Unlock()
					if watching.Load() && isWrite(op) && (!testing.Short() || random.IntN(16) == 0) {
						into := map[bool]*[]*vfs.MemFS{true: &crashes, false: &unacked}[acked.Load()]
						*into = append(*into, memory.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50 * random.IntN(3), RNG: random}))
					}
					return nil
				}))))
				n.SetFsync(Always)
				n.do(t, add("before", 0, 300), reserve("doomed", capacity), add("doomed", 0, 5), add("after", 0, 300))
				must(t, n.Save())
				if capacity < 1_000_000 {
					n.do(t, add("doomed", 5, 500))
					must(t, n.Save())
					disk.fill()
				}
				addUntilRefused(t, n, "doomed")
				settle()
				disk.fill()
				before := state(t, n.keyspace)

				watching.Store(true)
				n.do(t, remove("doomed"))
				acked.Store(true)
				after := state(t, n.keyspace)
				settle()
				watching.Store(false)
				if free := disk.free(); free < 500<<10 || n.Status().WriteError != nil {
					t.Errorf("%d bytes came back: %+v", free, n.Status())
				}
				if !testing.Short() && (len(unacked) == 0 || len(crashes) == 0) {
					t.Fatalf("%d crashes before the acknowledgement, and %d after it", len(unacked), len(crashes))
				}
				for i, fs := range append(unacked, crashes...) {
					recovered := open(t, standard(fs))
					if got := state(t, recovered.keyspace); got != after && (got != before || i >= len(unacked)) {
						t.Fatalf("crash %d recovered\n%s\nwant\n%s", i, got, after)
					}
					must(t, recovered.CloseWithoutSave())
				}
			})
		})
	}
}

func TestDeletionGivesRoomBackWhileAnotherFilterDoesNotFit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := vfs.NewCrashableMem()
		disk := &smallDisk{FS: memory, t: t, size: 4 << 20}
		n := open(t, standard(disk))
		for i := range 40 { // several share each table
			n.do(t, reserve(fmt.Sprint("small", i), 20_000), add(fmt.Sprint("small", i), 0, 10))
		}
		n.do(t, reserve("outgrown", 5_000_000))
		must(t, n.Save())
		addUntilRefused(t, n, "outgrown")
		settle()
		disk.fill()
		stored := n.Status().SnapshotBytes
		for i := 0; i < 40; i += 2 {
			n.do(t, remove(fmt.Sprint("small", i)))
		}
		must(t, n.journal.Sync())
		n.space.inUse.Lock()
		n.makeRoom(t.Context(), true)
		n.space.inUse.Unlock()
		if freed := stored - n.Status().SnapshotBytes; freed < 400<<10 {
			t.Errorf("twenty filters of 25 KB gave %d bytes back", freed)
		}
		wantState(t, open(t, standard(powerCut(memory))).keyspace, state(t, n.keyspace))
	})
}

func TestManySmallFiltersGiveAllTheirRoomBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := &smallDisk{FS: vfs.NewMem(), t: t, size: 8 << 20}
		n := open(t, standard(disk))
		for i := range 8000 {
			n.do(t, add(fmt.Sprint(i), 0, 1))
		}
		must(t, n.Save())
		disk.fill()
		stored := n.Status().SnapshotBytes
		for i := 0; i < 8000; i += 2 {
			n.do(t, remove(fmt.Sprint(i)))
		}
		if settle(); n.Status().SnapshotBytes > stored*2/3 || n.Status().WriteError != nil {
			t.Errorf("half of the filters of %d bytes are deleted: %+v", stored, n.Status())
		}
		disk.fill()
		n.do(t, func(s *keyspace.Session) error { return s.Flush(true) })
		if settle(); n.Status().SnapshotBytes > stored/100 {
			t.Errorf("%d bytes are left of %d", n.Status().SnapshotBytes, stored)
		}
	})
}

func TestFlushAllWorksWhenDeletionsHaveUsedEveryReserve(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var full atomic.Bool
		memory := vfs.NewCrashableMem()
		n := open(t, small(failing(memory, func(op errorfs.Op) bool { return full.Load() && op.Kind == errorfs.OpCreate }), Always))
		for i := range 2000 {
			must(t, add(fmt.Sprint(i), 0, 1)(n.session))
		}
		must(t, n.Save())
		full.Store(true)
		deleted := 0
		for ; commit(n.session, remove(fmt.Sprint(deleted))) == nil; deleted++ {
			if deleted == 2000 {
				t.Fatal("the reserve has no end")
			}
		}
		if n.session.Len() != 2000-deleted || deleted == 0 {
			t.Errorf("%d keys after %d deletions", n.session.Len(), deleted)
		}
		n.do(t, func(s *keyspace.Session) error { return s.Flush(true) })
		wantState(t, open(t, small(powerCut(memory), Always)).keyspace, "")
	})
}

func TestExpiryTimesLeaveRoomForDeletions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var full atomic.Bool
		n := open(t, standard(failing(vfs.NewMem(), func(op errorfs.Op) bool { return full.Load() && op.Kind == errorfs.OpCreate })))
		n.do(t, add("f", 0, 1))
		full.Store(true)
		addUntilRefused(t, n, "f")
		expire := func(at int64) error {
			return commit(n.session, func(s *keyspace.Session) error {
				_, err := s.SetExpiry([]byte("f"), at, nil)
				return err
			})
		}
		at := int64(fixtureExpiry)
		for ; expire(at) == nil; at-- {
			if at < fixtureExpiry-10_000 {
				t.Fatal("the reserve has no end")
			}
		}
		if at > fixtureExpiry-300 {
			t.Errorf("only %d expiry times were set", fixtureExpiry-at)
		}
		n.do(t, remove("f"))
	})
}

func TestWritersAreSlowedToKeepTheDirectoryWithinItsBound(t *testing.T) {
	disk := &smallDisk{FS: vfs.NewMem(), t: t, size: 1 << 40}
	options := small(errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpCreate && strings.Contains(op.Path, "chunks") {
			time.Sleep(5 * time.Millisecond) // a snapshot that writers outrun
		}
		return nil
	})), EverySec)
	options.boundExtra = 2 << 20
	n := open(t, options)
	n.do(t, reserve("f", 800_000))
	bound := boundFactor*n.stats().Memory + options.boundExtra
	var writers sync.WaitGroup
	for w := range 4 {
		writers.Go(func() {
			session := n.keyspace.NewSession()
			for from := w * 200_000; from < (w+1)*200_000; from += 1000 {
				if err := commit(session, add("f", from, from+1000)); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	writers.Wait()
	must(t, n.CloseWithoutSave())
	if written := int64(n.Status().WrittenBytes); disk.peak > bound || written < 2*bound {
		t.Errorf("%d bytes of records took %d of the disk, with a bound of %d", written, disk.peak, bound)
	}
}

func TestUnwrittenRecordsAreBounded(t *testing.T) {
	n := open(t, onDisk(t))
	n.do(t, add("a", 0, 1))
	must(t, n.journal.Claim(keyspace.Claim{Bytes: 40 << 20}, nil)) // so that no lack of room forces a write
	n.journal.Unclaim(40 << 20)
	long := []byte(strings.Repeat("k", 1<<20))
	for range 30 { // as a pipeline that does not wait for the log
		_, err := n.session.Rename([]byte("a"), long, false)
		must(t, err)
		_, err = n.session.Rename(long, []byte("a"), false)
		must(t, err)
		if backlog := n.journal.Backlog(); backlog > 18<<20 {
			t.Fatalf("%d bytes wait in memory", backlog)
		}
	}
}

func TestRandomWorkOnADiskThatKeepsFillingLosesNothing(t *testing.T) {
	seeds := uint64(4)
	if testenv.IsLong() {
		seeds = 150
	} else if testing.Short() {
		seeds = 1
	}
	for seed := range seeds {
		synctest.Test(t, func(t *testing.T) {
			random, memory := rand.New(rand.NewPCG(seed, 4)), vfs.NewCrashableMem()
			disk := &smallDisk{FS: memory, t: t, size: 2 << 20}
			options := standard(disk)
			options.Fsync = Always
			n := open(t, options)
			for step := range 120 {
				key, from := fmt.Sprint(random.IntN(8)), random.IntN(1e6)
				switch choice := random.IntN(20); {
				case choice < 4:
					_ = commit(n.session, reserve(key, 1000<<random.IntN(11)))
				case choice < 11:
					_ = commit(n.session, add(key, from, from+1<<random.IntN(12)))
				case choice < 14:
					n.do(t, remove(key))
				case choice < 16:
					_ = n.Save()
				case choice < 17:
					disk.fill()
				case choice < 18:
					disk.locked(func() { disk.taken = 0 })
					settle()
				default:
					want := state(t, n.keyspace)
					memory = memory.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100 * random.IntN(2), RNG: random})
					_ = n.CloseWithoutSave()
					disk = &smallDisk{FS: memory, t: t, size: disk.size, taken: disk.taken}
					options.FS = disk
					if n = open(t, options); state(t, n.keyspace) != want {
						t.Fatalf("seed %d, step %d: recovered\n%s\nwant\n%s", seed, step, state(t, n.keyspace), want)
					}
				}
			}
			disk.fill()
			n.do(t, func(s *keyspace.Session) error { return s.Flush(true) })
			settle()
			must(t, n.Save())
			if status := n.Status(); status.SnapshotBytes > 64<<10 {
				t.Errorf("seed %d, after FLUSHALL: %+v", seed, status)
			}
		})
	}
}
