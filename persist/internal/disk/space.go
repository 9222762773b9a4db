package disk

import (
	"bytes"
	"errors"
	"math"
	"runtime"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Available returns the free bytes of a directory's file system, or plenty if it does not tell.
func Available(fs vfs.FS, dir string) int64 { return int64(usage(fs, dir).AvailBytes) }

// Total is Available for the size of the file system.
func Total(fs vfs.FS, dir string) int64 { return int64(usage(fs, dir).TotalBytes) }

// IsFull reports whether an error says that the disk, or the user's quota of it, is used up.
// It knows ENOSPC on Windows too, where only this module returns it.
func IsFull(err error) bool {
	return vfs.IsNoSpaceError(err) || errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// plenty leaves room for sums.
const plenty = math.MaxInt64 / 4

func usage(fs vfs.FS, dir string) vfs.DiskUsage {
	usage, err := fs.GetDiskUsage(dir)
	if err != nil || usage.TotalBytes == 0 {
		return vfs.DiskUsage{AvailBytes: plenty, TotalBytes: plenty}
	}
	return vfs.DiskUsage{AvailBytes: min(usage.AvailBytes, plenty), TotalBytes: min(usage.TotalBytes, plenty)}
}

// Allocate gives a file a size, and the blocks for it, which read as zeros where they are new.
func Allocate(file vfs.File, from, to int64) error {
	if runtime.GOOS == "linux" { // elsewhere Preallocate succeeds and does nothing
		if err := file.Preallocate(from, to-from); IsFull(err) {
			return err
		} else if err == nil {
			from = to - 1
		}
	}
	return Fill(file, from, to, 0)
}

// Fill writes one value over a part of a file, and gives way to connections meanwhile.
func Fill(file vfs.File, from, to int64, value byte) error {
	const step = 64 << 10
	var pacer *Pacer
	if to-from > step {
		pacer = NewPacer(nil)
		defer pacer.Close()
	}
	data := bytes.Repeat([]byte{value}, int(min(step, to-from)))
	for ; from < to; from += step {
		if _, err := file.WriteAt(data[:min(step, to-from)], from); err != nil {
			return err
		}
		pacer.Step()
	}
	return nil
}
