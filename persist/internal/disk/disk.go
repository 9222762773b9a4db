// Package disk holds the file operations that the journal and the snapshots
// share. All of them go through a [vfs.FS], so that tests can crash and fail each one.
package disk

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Castagnoli is the table of every checksum in a data directory.
var Castagnoli = crc32.MakeTable(crc32.Castagnoli)

// ErrMissing is the cause of a [DamageError] for a file that should exist.
var ErrMissing = errors.New("it is missing")

// A DamageError says that a file cannot give back what was stored in it.
type DamageError struct {
	Path  string
	Cause error
}

func (e *DamageError) Error() string {
	return fmt.Sprintf("cannot use %s: %v; going on without it could deny items that were added: "+
		"restore the whole data directory from a backup, or move it aside and load the filters again", e.Path, e.Cause)
}

func (e *DamageError) Unwrap() error { return e.Cause }

// Sync makes the names in a directory durable.
func Sync(fs vfs.FS, dir string) error {
	file, err := fs.OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// Write creates a file and makes its content durable. It leaves no file when it fails.
func Write(fs vfs.FS, path string, fill func(vfs.File) error) error {
	file, err := fs.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	if err = fill(file); err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		_ = fs.Remove(path) // the next attempt replaces what stays
	}
	return err
}

// Bytes returns a fill function that writes data.
func Bytes(data []byte) func(vfs.File) error {
	return func(file vfs.File) error {
		_, err := file.Write(bytes.Clone(data)) // a vfs.File may alter what it is given
		return err
	}
}

// ErrUncertain is wrapped by an error after which a crash may show a file's old name or its new one.
var ErrUncertain = errors.New("renaming a file")

// Rename renames a file durably.
func Rename(fs vfs.FS, from, to string) error {
	err := fs.Rename(from, to)
	if err == nil {
		err = Sync(fs, fs.PathDir(to))
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUncertain, err)
	}
	return nil
}

// TemporarySuffix ends the name of a file that is not yet complete.
const TemporarySuffix = ".tmp"

// Replace writes a file atomically and durably.
func Replace(fs vfs.FS, path string, fill func(vfs.File) error) error {
	if err := Write(fs, path+TemporarySuffix, fill); err != nil {
		return err
	}
	return Rename(fs, path+TemporarySuffix, path)
}

// Read returns the content of a small file.
func Read(fs vfs.FS, path string) ([]byte, error) {
	file, err := fs.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(file)
}
