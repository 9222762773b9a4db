package persist

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/bloomd-io/bloomd/persist/internal/disk"
	"github.com/bloomd-io/bloomd/persist/internal/journal"
	"github.com/bloomd-io/bloomd/persist/internal/snapshot"
)

const (
	// Every earlier format is a part of this one, so raising it changes only the format file.
	formatVersion = 2
	formatLine    = "bloomd data directory, format %d\n"

	formatFile  = "FORMAT"
	lockFile    = "LOCK"
	snapshotDir = "snapshot"
	journalDir  = "journal"
)

// openSnapshots locks a data directory and opens its snapshot store. A new directory becomes an empty single node's.
func openSnapshots(options Options) (io.Closer, *snapshot.Store, error) {
	lock, err := openDirectory(options)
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

// openDirectory locks a data directory and checks its version. It initializes a new one.
func openDirectory(options Options) (io.Closer, error) {
	fsys, dir := options.FS, options.Dir
	if err := fsys.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("creating the data directory: %w", err)
	}
	// Before the lock, whose file would stay behind.
	if names, err := fsys.List(dir); err == nil && !slices.Contains(names, formatFile) && !slices.Contains(names, snapshotDir) {
		if err := refuseRedisFiles(fsys, dir, names); err != nil {
			return nil, err
		}
	}
	lock, err := fsys.Lock(fsys.PathJoin(dir, lockFile))
	if pathErr := (*fs.PathError)(nil); errors.As(err, &pathErr) {
		return nil, fmt.Errorf("locking the data directory: %w", err)
	} else if err != nil {
		return nil, fmt.Errorf("the data directory %s is locked: another bloomd is using it", dir)
	}
	if err := checkFormat(options); err != nil {
		lock.Close()
		return nil, err
	}
	return lock, nil
}

func checkFormat(options Options) error {
	fsys, dir, path := options.FS, options.Dir, options.path(formatFile)
	if _, err := disk.RestoreNames(fsys, dir, func(name string) bool { return name == formatFile }); err != nil {
		return fmt.Errorf("listing the data directory: %w", err)
	}
	content, err := disk.Read(fsys, path)
	if errors.Is(err, fs.ErrNotExist) {
		return createDirectory(options)
	} else if err != nil {
		return fmt.Errorf("reading the data directory's format: %w", err)
	}
	var version int
	_, err = fmt.Sscanf(string(content), formatLine, &version)
	switch {
	case err == nil && version > formatVersion:
		return fmt.Errorf("%s says format %d, and this bloomd reads format %d: run a newer bloomd on this directory",
			path, version, formatVersion)
	case version < 1 || string(content) != fmt.Sprintf(formatLine, version):
		return &disk.DamageError{Path: path, Cause: errors.New("it names no known format")}
	}
	return nil
}

// takeOver comes before anything is written to a directory or removed from it. It raises
// the format, and makes durable what the last process may have left in the cache alone.
func takeOver(options Options, snapshots *snapshot.Store) error {
	path := options.path(formatFile)
	content, err := disk.Read(options.FS, path)
	if err == nil {
		// One digit changes in place, which is atomic and needs no free space.
		err = writeFormat(options.FS, path)
		if disk.IsFull(err) && string(content) == fmt.Sprintf(formatLine, formatVersion) {
			err = nil // a copy-on-write file system needs some, and only a raise has to insist
		}
	}
	if err == nil {
		err = disk.RedoName(options.FS, path)
	}
	if err != nil {
		return fmt.Errorf("writing the data directory's format: %w", err)
	}
	return snapshots.Confirm()
}

// writeFormat overwrites the file or creates it. It never takes an existing one away.
func writeFormat(fsys vfs.FS, path string) error {
	file, err := fsys.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(fmt.Appendf(nil, formatLine, formatVersion), 0)
	return errors.Join(err, file.Sync(), file.Close())
}

// createDirectory initializes a directory that has no format file, unless it has lost that.
func createDirectory(options Options) error {
	fsys, dir, path := options.FS, options.Dir, options.path(formatFile)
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
	if err := initialize(options); err != nil {
		return fmt.Errorf("preparing the data directory: %w", err)
	}
	return nil
}

func isForeign(name string) bool { return name != lockFile && name != "lost+found" }

// initialize writes the format file first, under a temporary name, and renames it last.
// That tells a start that was interrupted from a directory that has lost the file.
func initialize(options Options) error {
	fsys, dir, formatPath := options.FS, options.Dir, options.path(formatFile)
	temporary := formatPath + disk.TemporarySuffix
	if err := errors.Join(writeFormat(fsys, temporary), disk.Sync(fsys, dir)); err != nil {
		return err
	}
	start, err := journal.Create(fsys, options.path(journalDir))
	if err != nil {
		return err
	}
	if err := snapshot.Create(options.snapshots(), label(start, nil)); err != nil {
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
