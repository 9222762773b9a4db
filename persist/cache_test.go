package persist

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/persist/internal/disk"
)

// A cachedFS keeps its cache and its disk apart. As in Linux, a sync that fails leaves
// the changes in the cache and counts them as written, for this process and the next.
type cachedFS struct {
	*vfs.MemFS // the cache

	mu            sync.Mutex
	failSync      func() bool
	names, onDisk map[string]*inode
	dirtyNames    map[string]bool
	dirs          []string
}

type inode struct {
	onDisk []byte
	dirty  []extent
}

type extent struct {
	offset int
	data   []byte
}

func newCachedFS() *cachedFS {
	return &cachedFS{MemFS: vfs.NewMem(), names: map[string]*inode{}, onDisk: map[string]*inode{}, dirtyNames: map[string]bool{}}
}

func (fs *cachedFS) locked(do func()) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	do()
}

func (fs *cachedFS) bind(name string, to *inode) { fs.names[name], fs.dirtyNames[name] = to, true }

func (fs *cachedFS) MkdirAll(dir string, mode os.FileMode) error {
	fs.locked(func() { fs.dirs = append(fs.dirs, dir) })
	return fs.MemFS.MkdirAll(dir, mode)
}

func (fs *cachedFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := fs.MemFS.Create(name, category)
	node := new(inode)
	fs.locked(func() { fs.bind(name, node) })
	return &cachedFile{File: file, fs: fs, inode: node}, err
}

func (fs *cachedFS) OpenReadWrite(name string, category vfs.DiskWriteCategory, _ ...vfs.OpenOption) (vfs.File, error) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.names[name] == nil {
		fs.bind(name, new(inode))
	}
	file, err := fs.MemFS.OpenReadWrite(name, category)
	return &cachedFile{File: file, fs: fs, inode: fs.names[name]}, err
}

func (fs *cachedFS) OpenDir(name string) (vfs.File, error) {
	file, err := fs.MemFS.OpenDir(name)
	return &cachedFile{File: file, fs: fs, dir: name}, err
}

func (fs *cachedFS) Rename(from, to string) error {
	fs.locked(func() {
		fs.bind(to, fs.names[from])
		fs.bind(from, nil)
	})
	return fs.MemFS.Rename(from, to)
}

func (fs *cachedFS) Remove(name string) error {
	fs.locked(func() { fs.bind(name, nil) })
	return fs.MemFS.Remove(name)
}

// powerCut returns what the disk holds. If removals is set, those that are not yet synced have reached it too.
func (fs *cachedFS) powerCut(t *testing.T, removals bool) *vfs.MemFS {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	clone := vfs.NewMem()
	for _, dir := range fs.dirs {
		must(t, clone.MkdirAll(dir, 0o700))
	}
	for name, node := range fs.onDisk {
		if node != nil && (!removals || !fs.dirtyNames[name] || fs.names[name] != nil) {
			must(t, disk.Write(clone, name, disk.Bytes(node.onDisk)))
		}
	}
	return clone
}

type cachedFile struct {
	vfs.File
	fs     *cachedFS
	inode  *inode // nil for a directory
	dir    string
	offset int
}

func (f *cachedFile) Write(data []byte) (int, error) {
	f.offset += len(data)
	return f.WriteAt(data, int64(f.offset-len(data)))
}

func (f *cachedFile) WriteAt(data []byte, offset int64) (int, error) {
	f.fs.locked(func() { f.inode.dirty = append(f.inode.dirty, extent{int(offset), bytes.Clone(data)}) })
	return f.File.WriteAt(data, offset)
}

func (f *cachedFile) SyncData() error { return f.Sync() }

func (f *cachedFile) Sync() (err error) {
	f.fs.mu.Lock()
	defer f.fs.mu.Unlock()
	if f.fs.failSync() {
		err = syscall.EIO
	}
	if f.inode == nil {
		maps.DeleteFunc(f.fs.dirtyNames, func(name string, _ bool) bool {
			if path.Dir(name) == f.dir && err == nil {
				f.fs.onDisk[name] = f.fs.names[name]
			}
			return path.Dir(name) == f.dir
		})
		return err
	}
	for _, e := range f.inode.dirty {
		if err == nil {
			f.inode.onDisk = append(f.inode.onDisk, make([]byte, max(0, e.offset+len(e.data)-len(f.inode.onDisk)))...)
			copy(f.inode.onDisk[e.offset:], e.data)
		}
	}
	f.inode.dirty = nil
	return err
}

// runUntilSyncFails runs steps in a process that is killed by the failure of its nth sync, and reports whether it was.
func runUntilSyncFails(fs *cachedFS, mode Fsync, nth int, steps []step) bool {
	var killed atomic.Bool
	fs.failSync = func() bool {
		nth--
		killed.CompareAndSwap(false, nth == 0)
		return nth == 0
	}
	n, err := tryOpen(small(errorfs.Wrap(fs, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if killed.Load() && isWrite(op) && op.Kind != errorfs.OpFileClose {
			return syscall.EIO
		}
		return nil
	})), mode))
	if err != nil {
		return killed.Load()
	}
	for _, step := range steps {
		if killed.Load() {
			break
		} else if step == nil {
			_ = n.Save()
		} else {
			_ = commit(n.session, step)
		}
	}
	failed := killed.Swap(true)
	_ = n.CloseWithoutSave()
	return failed
}

func TestRestartAfterAFailedSyncTrustsNothingThatOnlyTheCacheHolds(t *testing.T) {
	stride := 1
	if testing.Short() {
		stride = 17
	}
	steps := []step{add("a", 0, 90), add("a", 90, 400), reserve("b", 60_000), add("b", 0, 50), save, add("a", 400, 500), remove("b"), save, add("c", 0, 9)}
	for _, mode := range []Fsync{Always, EverySec} {
		for nth, reached := 1, true; reached && !t.Failed(); nth += stride {
			for _, again := range []int{0, 1 + nth%8} { // the start that follows may meet a failure too
				synctest.Test(t, func(t *testing.T) {
					fs := newCachedFS()
					if reached = runUntilSyncFails(fs, mode, nth, steps); again > 0 {
						runUntilSyncFails(fs, mode, again, nil)
					}
					fs.failSync = func() bool { return false }
					n := open(t, small(fs, Always))
					for i, do := range []change{add("a", 0, 1), add("later", 0, 10), func(*keyspace.Session) error { return n.Save() }} { // the first may only answer "seen"
						n.do(t, do)
						recovered, err := tryOpen(small(fs.powerCut(t, i > 0), Always))
						if err == nil {
							if got, want := state(t, recovered.keyspace), state(t, n.keyspace); got != want {
								err = fmt.Errorf("recovered\n%s\nwant\n%s", got, want)
							}
							must(t, recovered.CloseWithoutSave())
						}
						if err != nil {
							t.Fatalf("%v, after sync %d failed and then sync %d of a start: %v", mode, nth, again, err)
						}
					}
				})
			}
		}
	}
}
