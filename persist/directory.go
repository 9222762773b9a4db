package persist

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"syscall"

	"github.com/bloomd-io/bloomd/persist/internal/disk"
	"github.com/bloomd-io/bloomd/persist/internal/snapshot"
	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	formatVersion = 1
	formatLine    = "bloomd data directory, format %d\n"

	formatFile  = "FORMAT"
	lockFile    = "LOCK"
	snapshotDir = "snapshot"
	journalDir  = "journal"
)

// openSnapshots locks a data directory and opens its snapshot store. In a new
// directory it calls createLog, and makes an empty store with that label.
func openSnapshots(options Options, createLog func() (snapshot.Label, error)) (io.Closer, *snapshot.Store, error) {
	lock, err := openDirectory(options, func() error {
		label, err := createLog()
		if err != nil {
			return err
		}
		return snapshot.Create(options.snapshots(), label)
	})
	if err != nil {
		return nil, nil, err
	}
	store, err := snapshot.Open(options.snapshots())
	if err != nil {
		lock.Close()
		return nil, nil, err
	}
	return lock, store, nil
}

// openDirectory locks a data directory and checks its version. It fills a new one with initialize.
func openDirectory(options Options, initialize func() error) (io.Closer, error) {
	fsys, dir := options.fs, options.Dir
	if err := fsys.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("creating the data directory: %w", err)
	}
	lock, err := fsys.Lock(fsys.PathJoin(dir, lockFile))
	if pathErr := (*fs.PathError)(nil); errors.As(err, &pathErr) {
		return nil, fmt.Errorf("locking the data directory: %w", err)
	} else if err != nil {
		return nil, fmt.Errorf("the data directory %s is locked: another bloomd is using it", dir)
	}
	if err := checkFormat(fsys, dir, initialize); err != nil {
		lock.Close()
		return nil, err
	}
	return lock, nil
}

func checkFormat(fsys vfs.FS, dir string, initialize func() error) error {
	path := fsys.PathJoin(dir, formatFile)
	content, err := disk.Read(fsys, path)
	if errors.Is(err, fs.ErrNotExist) {
		return createFormat(fsys, dir, initialize)
	} else if err != nil {
		return fmt.Errorf("reading the data directory's format: %w", err)
	}
	var version int
	_, err = fmt.Sscanf(string(content), formatLine, &version)
	switch {
	case err == nil && version > formatVersion:
		return fmt.Errorf("%s says format %d, and this bloomd reads format %d: run a newer bloomd on this directory",
			path, version, formatVersion)
	case string(content) != fmt.Sprintf(formatLine, formatVersion):
		return &disk.DamageError{Path: path, Cause: errors.New("it names no known format")}
	}
	return disk.Sync(fsys, dir) // in case the process that made it was killed before this step
}

// createFormat fills a new directory. The format file is written first, under a
// temporary name, and renamed last: that tells a start that was interrupted
// from a directory that has lost the file.
func createFormat(fsys vfs.FS, dir string, initialize func() error) error {
	path := fsys.PathJoin(dir, formatFile)
	names, err := fsys.List(dir)
	if err != nil {
		return fmt.Errorf("listing the data directory: %w", err)
	}
	interrupted := slices.Contains(names, formatFile+disk.TemporarySuffix)
	if !interrupted && (slices.Contains(names, snapshotDir) || slices.Contains(names, journalDir)) {
		return &disk.DamageError{Path: path, Cause: disk.ErrMissing}
	}
	// A directory that holds other things is not ours to close, and the data is private within it.
	if fsys == disk.Private && !slices.ContainsFunc(names, isForeign) {
		_ = os.Chmod(dir, 0o700) // fails on a mounted volume that belongs to someone else
	}
	if err := fill(fsys, path, initialize); err != nil {
		return fmt.Errorf("preparing the data directory: %w", err)
	}
	return nil
}

func isForeign(name string) bool { return name != lockFile && name != "lost+found" }

func fill(fsys vfs.FS, formatPath string, initialize func() error) error {
	dir, temporary := fsys.PathDir(formatPath), formatPath+disk.TemporarySuffix
	// The file of an earlier attempt must never go away, so it is not created again.
	file, err := fsys.OpenReadWrite(temporary, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(fmt.Appendf(nil, formatLine, formatVersion), 0)
	if err := errors.Join(err, file.Sync(), file.Close(), disk.Sync(fsys, dir)); err != nil {
		return err
	}
	if err := initialize(); err != nil {
		return err
	}
	if err := syncAncestry(fsys, dir); err != nil {
		return err
	}
	return disk.Rename(fsys, temporary, formatPath)
}

// syncAncestry makes the way to a directory durable, of which any part may be new.
// A part that we may not read or sync is not one that we made.
func syncAncestry(fsys vfs.FS, dir string) error {
	if err := disk.Sync(fsys, dir); err != nil {
		return err
	}
	for parent := fsys.PathDir(dir); parent != dir; dir, parent = parent, fsys.PathDir(parent) {
		err := disk.Sync(fsys, parent)
		if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.EROFS) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return nil
}
