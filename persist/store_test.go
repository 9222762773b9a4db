package persist

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/persist/internal/journal"
)

// countingFS counts the bytes that are written to its files.
type countingFS struct {
	vfs.FS
	written *atomic.Int64
}

type countingFile struct {
	vfs.File
	written *atomic.Int64
}

func (fs countingFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := fs.FS.Create(name, category)
	return countingFile{file, fs.written}, err
}

func (f countingFile) Write(data []byte) (int, error) {
	f.written.Add(int64(len(data)))
	return f.File.Write(data)
}

// standard is small with the sizes of production.
func standard(fs vfs.FS) Options {
	options := small(fs, EverySec)
	options.segmentSize, options.tableSize = 0, 0
	return options
}

func onDisk(t *testing.T) Options {
	options := standard(nil)
	options.Dir = filepath.Join(t.TempDir(), "new", "data")
	return options
}

func TestSnapshotsWriteWhatChangedOnce(t *testing.T) {
	var written atomic.Int64
	n := open(t, small(countingFS{vfs.NewMem(), &written}, Always))
	writtenBy := func(changes ...change) int64 {
		n.do(t, changes...)
		written.Store(0)
		must(t, n.Save())
		return written.Load()
	}
	writtenBy(reserve("f", 2_000_000), add("f", 0, 3000))
	size := n.Status().SnapshotBytes
	if size < 2<<20 {
		t.Fatalf("the snapshot has only %d bytes", size)
	}
	if got := writtenBy(add("f", 3000, 6000)); got > size*5/4 {
		t.Errorf("changing every chunk of %d bytes wrote %d", size, got)
	}
	if got := writtenBy(add("f", 6000, 6001)); got > 3*keyspace.ChunkSize {
		t.Errorf("one add wrote %d bytes", got)
	}
}

func TestDirectoryStaysBoundedOverManySnapshots(t *testing.T) {
	if testing.Short() {
		t.Skip("hundreds of snapshots")
	}
	disk := vfs.NewCrashableMem()
	options := small(disk, Always)
	options.tableSize = 8 * keyspace.ChunkSize
	n := open(t, options)
	n.do(t, reserve("f", 1_000_000), add("f", 0, 2000))
	must(t, n.Save())
	size := directoryBytes(t, disk)
	for round := range 300 {
		from := 2000 + 100*round
		n.do(t, add(fmt.Sprint("new", round), 0, 5))
		if round < 100 {
			n.do(t, add("f", from, from+1+round*round%100))
		}
		must(t, n.Save())
		if got, files := directoryBytes(t, disk), len(listFiles(t, disk, testDir)); got > 5*size/2 || files > 300 {
			t.Fatalf("round %d: %d files of %d bytes, from %d bytes", round, files, got, size)
		}
	}
	wantState(t, open(t, small(powerCut(disk), Always)).keyspace, state(t, n.keyspace))
}

func TestRewritingManySmallFiltersKeepsOneCopy(t *testing.T) {
	disk := vfs.NewMem()
	n := open(t, small(disk, EverySec))
	var size int64
	for round := range 8 {
		for i := range 1 + round%2*1999 {
			n.do(t, add(fmt.Sprint("f", i), 5*round, 5*round+5)) // more than a list holds
		}
		must(t, n.Save())
		if got := directoryBytes(t, disk); round == 1 {
			size = got
		} else if round > 1 && got > 3*size/2 {
			t.Errorf("round %d: %d bytes, from %d", round, got, size)
		}
	}
}

func TestSpaceComesBackByItselfAfterDelete(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		n := open(t, standard(disk))
		n.do(t, add("before", 0, 10), reserve("large", 3_000_000), add("large", 0, 3000), add("after", 0, 10))
		must(t, n.Save())
		full := directoryBytes(t, disk)
		n.do(t, remove("large"))
		time.Sleep(5 * time.Second)
		if left := directoryBytes(t, disk); full < 3<<20 || left > journal.DefaultSegmentSize+16<<10 {
			t.Errorf("%d bytes before the delete, %d after", full, left)
		}
	})
}

func TestLongJournalStartsASnapshot(t *testing.T) {
	if testing.Short() {
		t.Skip("writes 40 MB")
	}
	synctest.Test(t, func(t *testing.T) {
		n := open(t, onDisk(t))
		n.do(t, add("a", 0, 1))
		long := []byte(strings.Repeat("k", 1<<20))
		for status := n.Status(); status.WrittenBytes < minLogBytes+8<<20; status = n.Status() {
			if status.WrittenBytes < minLogBytes && status.Saves > 0 {
				t.Fatalf("a snapshot came early: %+v", status)
			}
			for _, names := range [][2][]byte{{[]byte("a"), long}, {long, []byte("a")}} {
				n.do(t, func(s *keyspace.Session) error { _, err := s.Rename(names[0], names[1], false); return err })
			}
			time.Sleep(scheduleInterval)
			synctest.Wait()
		}
		if status := n.Status(); status.Saves != 1 || status.UnsavedBytes > 10<<20 || status.JournalBytes > minLogBytes {
			t.Errorf("after %d bytes of records: %+v", status.WrittenBytes, status)
		}
	})
}

func TestSnapshotsAreSpacedByTheSizeOfTheFilters(t *testing.T) {
	const mb = 1 << 20
	for memory, due := range map[int64]int64{0: 32 * mb, 25 * mb: 100 * mb, 100 * mb: 256 * mb, 1000 * mb: 1000 * mb} {
		if stats := (keyspace.Stats{Memory: memory}); snapshotDue(due-1, stats) || !snapshotDue(due, stats) {
			t.Errorf("with %d bytes of filters a snapshot should be due at %d bytes of log", memory, due)
		}
	}
}

func TestWindowForgetsOnDiskToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewCrashableMem()
		n := open(t, small(disk, Always))
		n.do(t, func(s *keyspace.Session) error {
			return s.Reserve([]byte("w"), stack.Params{ErrorRate: 0.01, Capacity: 50_000, Expansion: 2, Window: 10 * time.Second})
		})
		for round := range 20 {
			n.do(t, add("w", 100*round, 100*round+100))
			time.Sleep(4 * time.Second)
			synctest.Wait()
			must(t, n.Save())
		}
		if stored, held := directoryBytes(t, disk), n.keyspace.Stats().Memory; stored > 2*held {
			t.Errorf("%d bytes on the disk for %d in memory", stored, held)
		}
		wantState(t, open(t, small(powerCut(disk), Always)).keyspace, state(t, n.keyspace))
	})
}

func TestEverySecSyncsWithinASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewCrashableMem()
		n := open(t, small(disk, EverySec))
		n.do(t, add("f", 0, 10))
		wantState(t, open(t, small(powerCut(disk), Always)).keyspace, "")
		time.Sleep(time.Second)
		synctest.Wait()
		wantState(t, open(t, small(powerCut(disk), Always)).keyspace, state(t, n.keyspace))

		n.SetFsync(Always)
		n.do(t, add("f", 10, 20))
		wantState(t, open(t, small(powerCut(disk), Always)).keyspace, state(t, n.keyspace))
	})
}

func TestWritersAndSnapshotsRunTogether(t *testing.T) {
	options := onDisk(t)
	options.segmentSize, options.tableSize = 2048, 2*keyspace.ChunkSize
	n := open(t, options)
	n.do(t, reserve("shared", 300_000))
	var writers sync.WaitGroup
	for w := range 4 {
		writers.Go(func() {
			session, own := n.keyspace.NewSession(), fmt.Sprint("own", w)
			for i := range 150 {
				changes := []change{add("shared", w*10_000+i*20, w*10_000+i*20+20), add(own, i*10, i*10+10)}
				if i%40 == 39 {
					changes = append(changes, remove(own))
					n.SetFsync(Fsync(w % 2))
				}
				for _, do := range changes {
					if err := commit(session, do); err != nil {
						t.Error(err)
					}
				}
				if err := n.BackgroundSave(); err != nil && !errors.Is(err, ErrSaveInProgress) {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	want := state(t, n.keyspace)
	must(t, n.CloseWithoutSave())
	wantState(t, open(t, options).keyspace, want)
}

func TestCloseLeavesNothingToReplay(t *testing.T) {
	options := onDisk(t)
	n := open(t, options)
	n.do(t, add("f", 0, 1000))
	want := state(t, n.keyspace)
	must(t, n.Close())
	if err := commit(n.session, add("f", 1000, 1001)); !errors.Is(err, ErrUnwritable) {
		t.Errorf("an add after Close: %v", err)
	}
	if n.Save() == nil {
		t.Error("Save after Close succeeded")
	}
	n = open(t, options)
	wantState(t, n.keyspace, want)
	if status := n.Status(); status.UnsavedBytes != 0 || status.JournalBytes > journal.DefaultSegmentSize {
		t.Errorf("after a clean stop: %+v", status)
	}
}

func TestDirectoryIsPrivate(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("no file modes")
	}
	options := onDisk(t)
	must(t, os.MkdirAll(options.Dir, 0o755))
	n := open(t, options)
	n.do(t, add("f", 0, 10))
	must(t, n.Save())
	n.do(t, add("f", 10, 20))
	must(t, filepath.WalkDir(options.Dir, func(path string, entry fs.DirEntry, err error) error {
		must(t, err)
		info, err := entry.Info()
		if err == nil && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
		return err
	}))
}

func TestOpenRefusesWithOneClearLine(t *testing.T) {
	refused := func(t *testing.T, options Options, text string) {
		t.Helper()
		if _, err := tryOpen(options); err == nil || !strings.Contains(err.Error(), text) || strings.Contains(err.Error(), "\n") {
			t.Errorf("got %v, want one line with %q", err, text)
		}
	}
	t.Run("locked", func(t *testing.T) {
		options := onDisk(t)
		open(t, options)
		refused(t, options, "another bloomd")
	})
	t.Run("newer format", func(t *testing.T) {
		options := onDisk(t)
		must(t, open(t, options).Close())
		must(t, os.WriteFile(filepath.Join(options.Dir, formatFile), fmt.Appendf(nil, formatLine+"and more\n", formatVersion+1), 0o600))
		refused(t, options, "run a newer bloomd")
	})
	t.Run("a file", func(t *testing.T) {
		options := standard(nil)
		options.Dir = filepath.Join(t.TempDir(), "file")
		must(t, os.WriteFile(options.Dir, nil, 0o600))
		refused(t, options, options.Dir)
	})
}

func TestFsyncIsNamedAsInRedis(t *testing.T) {
	var mode Fsync
	if err := mode.UnmarshalText([]byte("EVERYSEC")); err != nil || mode.String() != "everysec" {
		t.Errorf("got %v, %v", mode, err)
	}
	if err := mode.UnmarshalText([]byte("no")); err == nil || mode != EverySec {
		t.Errorf("got %v, %v", mode, err)
	}
}
