package disk

import (
	"io"
	"os"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Private is the operating system's file system, except that only the owner
// may use the files that it makes, and that a sync holds up no other goroutine.
var Private vfs.FS = private{vfs.Default}

type private struct{ vfs.FS }

func (fs private) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	defer restrict(name)
	file, err := fs.FS.Create(name, category)
	return wrap(file, name, err)
}

func (fs private) OpenReadWrite(name string, category vfs.DiskWriteCategory, options ...vfs.OpenOption) (vfs.File, error) {
	defer restrict(name)
	file, err := fs.FS.OpenReadWrite(name, category, options...)
	return wrap(file, name, err)
}

func (fs private) OpenDir(name string) (vfs.File, error) {
	file, err := fs.FS.OpenDir(name)
	return wrap(file, name, err)
}

func wrap(file vfs.File, name string, err error) (vfs.File, error) {
	if err != nil {
		return nil, err
	}
	return yielding(file, name), nil
}

func (fs private) Lock(name string) (io.Closer, error) {
	defer restrict(name)
	return fs.FS.Lock(name)
}

// Some file systems have no modes. The directory's own mode is the first guard anyway.
func restrict(name string) { _ = os.Chmod(name, 0o600) }
