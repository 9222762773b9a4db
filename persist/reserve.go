package persist

import (
	"errors"
	"io/fs"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/bloomd-io/bloomd/persist/internal/disk"
)

const (
	snapshotReserveFile = "reserve-snapshot"
	deleteReserveFile   = "reserve-delete"

	blockBytes = 4 << 10
)

// A reserveFile only takes space, so that removing it makes room on a
// disk that anything else has filled. It is safe for concurrent use.
type reserveFile struct {
	fs   vfs.FS
	path string

	mu           sync.Mutex
	size, target atomic.Int64 // changed under mu
}

func openReserve(options Options, name string) *reserveFile {
	r := &reserveFile{fs: options.FS, path: options.path(name)}
	if info, err := r.fs.Stat(r.path); err == nil {
		r.size.Store(info.Size())
	}
	return r
}

// lacks returns how much of the disk's free space is owed to the reserve.
func (r *reserveFile) lacks() int64 { return max(r.target.Load()-r.size.Load(), 0) }

// keep brings the reserve to a size, or as near as the disk allows. The next call tries again.
func (r *reserveFile) keep(target int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.target.Store(target)
	if r.size.Load() > 2*target {
		r.remove()
	}
	if r.lacks() == 0 {
		return
	}
	from := r.size.Load()
	to := min(target, from+disk.Available(r.fs, r.fs.PathDir(r.path))&^(blockBytes-1))
	if to == from {
		return
	}
	file, err := r.fs.OpenReadWrite(r.path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return
	}
	if errors.Join(disk.Allocate(file, from, to), file.Sync(), file.Close()) == nil {
		r.size.Store(to)
	}
}

// spend gives the reserve's space to the disk, and calls use, unless that is nil, before keep can take it back.
func (r *reserveFile) spend(use func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.remove(); use != nil {
		use()
	}
}

func (r *reserveFile) remove() {
	if err := r.fs.Remove(r.path); err == nil || errors.Is(err, fs.ErrNotExist) {
		r.size.Store(0)
	}
}
