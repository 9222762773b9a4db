package transfer

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
)

// A pendingFile is written beside its target and takes the target's name when it is whole.
// The libraries for this either always overwrite or do not build for Windows.
type pendingFile struct {
	*os.File
	target  string
	replace bool
	marked  int64
}

func newPendingFile(target string, replace bool) (*pendingFile, error) {
	if resolved, err := filepath.EvalSymlinks(target); err == nil {
		target = resolved
	}
	file, err := os.CreateTemp(filepath.Dir(target), ".bloomd-copy-*.partial")
	if err != nil {
		return nil, fmt.Errorf("creating %s: %w", target, errors.Unwrap(err))
	}
	return &pendingFile{File: file, target: target, replace: replace}, nil
}

func (p *pendingFile) mark() (err error) {
	p.marked, err = p.Seek(0, io.SeekCurrent)
	return err
}

func (p *pendingFile) keep() error     { return nil }
func (p *pendingFile) withdraw() error { return truncate(p.File, p.marked) }

func truncate(file *os.File, size int64) error {
	_, err := file.Seek(size, io.SeekStart)
	return errors.Join(err, file.Truncate(size))
}

func (p *pendingFile) publish() error {
	if old, err := os.Stat(p.target); err == nil {
		// Whoever read the old file can read the new one, where the file system has modes.
		_ = p.Chmod(old.Mode().Perm())
	}
	if err := errors.Join(p.Sync(), p.Close()); err != nil {
		return err
	}
	if err := p.move(); err != nil {
		return err
	}
	if runtime.GOOS == "windows" {
		return nil // It cannot sync a directory.
	}
	directory, err := os.Open(filepath.Dir(p.target))
	if err != nil {
		return err
	}
	defer directory.Close()
	return directory.Sync()
}

func (p *pendingFile) move() error {
	if !p.replace {
		// Unlike a rename, a link fails if the name is taken. Some file systems have no links.
		if os.Link(p.Name(), p.target) == nil {
			return os.Remove(p.Name())
		}
		if _, err := os.Lstat(p.target); !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s exists: --replace overwrites it", p.target)
		}
	}
	return os.Rename(p.Name(), p.target)
}

// discard removes the file unless it was published.
func (p *pendingFile) discard() {
	p.Close()
	os.Remove(p.Name())
}
