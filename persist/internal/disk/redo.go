package disk

import (
	"errors"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// asideSuffix ends the name that a file has in the middle of [RedoName].
const asideSuffix = ".aside"

// RedoName makes the name of a file durable, which an earlier process may have
// given it without. After a failed sync the operating system shows a change that
// the disk lacks, and syncs it only if it is made again. So the file is renamed
// and renamed back, which needs no free space. [RestoreNames] undoes half of that.
func RedoName(fs vfs.FS, path string) error {
	err := fs.Rename(path, path+asideSuffix)
	if IsFull(err) { // a start must not depend on room
		return Sync(fs, fs.PathDir(path))
	} else if err != nil {
		return err
	}
	return Rename(fs, path+asideSuffix, path)
}

// RestoreNames finishes each [RedoName] in a directory that a crash interrupted, and lists the directory.
func RestoreNames(fs vfs.FS, dir string, ours func(name string) bool) ([]string, error) {
	names, err := fs.List(dir)
	for _, aside := range names {
		name, ok := strings.CutSuffix(aside, asideSuffix)
		switch {
		case !ok || !ours(name):
		case slices.Contains(names, name):
			err = errors.Join(err, fs.Remove(fs.PathJoin(dir, aside)))
		default:
			err = errors.Join(err, fs.Rename(fs.PathJoin(dir, aside), fs.PathJoin(dir, name)))
		}
	}
	if err != nil {
		return nil, err
	}
	return fs.List(dir)
}
