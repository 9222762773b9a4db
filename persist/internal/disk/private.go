package disk

import (
	"io"
	"os"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Private is the operating system's file system, except that only the owner
// may use the files that it makes.
var Private vfs.FS = private{vfs.Default}

type private struct{ vfs.FS }

func (fs private) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	defer restrict(name)
	return fs.FS.Create(name, category)
}

func (fs private) OpenReadWrite(name string, category vfs.DiskWriteCategory, options ...vfs.OpenOption) (vfs.File, error) {
	defer restrict(name)
	return fs.FS.OpenReadWrite(name, category, options...)
}

func (fs private) Lock(name string) (io.Closer, error) {
	defer restrict(name)
	return fs.FS.Lock(name)
}

// Some file systems have no modes. The directory's own mode is the first guard anyway.
func restrict(name string) { _ = os.Chmod(name, 0o600) }
