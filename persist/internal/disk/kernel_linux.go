package disk

import (
	"os"
	"syscall"
	"unsafe"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sys/unix"
)

// A goroutine in an ordinary system call keeps its processor until the runtime
// notices, which takes up to 20 ms. These two hand the processor over at once;
// the runtime keeps them linkable for that use. Adds gain nothing measurable, but a
// lookup beside two writers at appendfsync always does (mean / 99th percentile, µs):
//
//	                               with       without
//	two cores                      41 / 154    44 / 184
//	two cores, during snapshots    54 / 225    58 / 257
//	one core                       57 / 141    99 / 248
//	one core, during snapshots     67 / 230   114 / 389

//go:linkname entersyscallblock runtime.entersyscallblock
func entersyscallblock()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()

//go:nosplit
//go:norace
//go:uintptrescapes
func blockingCall(call, first, second uintptr) syscall.Errno {
	entersyscallblock()
	_, _, errno := syscall.RawSyscall6(call, first, second, 0, 0, 0, 0)
	exitsyscall()
	return errno
}

// A yieldingFile lets other goroutines run while it is synced.
type yieldingFile struct {
	vfs.File
	name string
}

func yielding(file vfs.File, name string) vfs.File { return yieldingFile{file, name} }

func (f yieldingFile) Sync() error     { return f.sync(unix.SYS_FSYNC) }
func (f yieldingFile) SyncData() error { return f.sync(unix.SYS_FDATASYNC) }

func (f yieldingFile) sync(call uintptr) error {
	for {
		switch errno := blockingCall(call, f.Fd(), 0); errno {
		case 0:
			return nil
		case unix.EINTR:
		default:
			return &os.PathError{Op: "sync", Path: f.name, Err: errno}
		}
	}
}

// Remove lets other goroutines run while the file system frees a file's blocks.
func (fs private) Remove(name string) error {
	path, err := unix.BytePtrFromString(name)
	cwd := unix.AT_FDCWD
	if err == nil && blockingCall(unix.SYS_UNLINKAT, uintptr(cwd), uintptr(unsafe.Pointer(path))) == 0 {
		return nil
	}
	return fs.FS.Remove(name) // for a directory, or for the error
}

// StartWriteback asks the kernel to begin writing a part of a file. It promises nothing.
func StartWriteback(file vfs.File, offset, length int64) {
	if fd := file.Fd(); fd != vfs.InvalidFd {
		_ = unix.SyncFileRange(int(fd), offset, length, unix.SYNC_FILE_RANGE_WRITE)
	}
}

// Uncache frees the cached pages of a part of a file.
func Uncache(file vfs.File, offset, length int64) {
	if fd := file.Fd(); fd != vfs.InvalidFd {
		_ = unix.Fadvise(int(fd), offset, length, unix.FADV_DONTNEED)
	}
}
