// Package atomicfile writes a file beside its target, and gives it the target's name when it is whole.
// The libraries for this either always overwrite or do not build for Windows.
package atomicfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
)

// ErrExists is why a file that was not to replace another is not published.
var ErrExists = errors.New("exists")

// A File must be discarded, also after it has been published.
type File struct {
	*os.File
	target string
}

// Create starts a file whose name meanwhile follows pattern, as in [os.CreateTemp]. A target that is a link stays one.
func Create(target, pattern string) (*File, error) {
	if resolved, err := filepath.EvalSymlinks(target); err == nil {
		target = resolved
	}
	file, err := os.CreateTemp(filepath.Dir(target), pattern)
	if err != nil {
		return nil, fmt.Errorf("creating %s: %w", target, errors.Unwrap(err))
	}
	return &File{file, target}, nil
}

// Publish closes the file, and makes it durable under the target's name.
func (f *File) Publish(replace bool) error {
	if old, err := os.Stat(f.target); err == nil {
		// Whoever read the old file can read the new one, where the file system has modes.
		_ = f.Chmod(old.Mode().Perm())
	}
	if err := errors.Join(f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := f.move(replace); err != nil {
		return err
	}
	if runtime.GOOS == "windows" {
		return nil // It cannot sync a directory.
	}
	directory, err := os.Open(filepath.Dir(f.target))
	if err != nil {
		return err
	}
	defer directory.Close()
	return directory.Sync()
}

func (f *File) move(replace bool) error {
	if !replace {
		// Unlike a rename, a link fails if the name is taken. Some file systems have no links.
		if os.Link(f.Name(), f.target) == nil {
			return os.Remove(f.Name())
		}
		if _, err := os.Lstat(f.target); !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s %w", f.target, ErrExists)
		}
	}
	return os.Rename(f.Name(), f.target)
}

// Discard removes the file unless it was published.
func (f *File) Discard() {
	f.Close()
	os.Remove(f.Name())
}
