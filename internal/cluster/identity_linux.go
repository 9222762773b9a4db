package cluster

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// identityOf returns a file's time of birth, which no program can set. Inode numbers are
// only the second choice, since a file that is deleted and put back often gets its old one.
func identityOf(file *os.File) string {
	var x unix.Statx_t
	if err := unix.Statx(int(file.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_BTIME, &x); err == nil && x.Mask&unix.STATX_BTIME != 0 && x.Btime.Sec != 0 {
		return fmt.Sprintf("%d.%09d", x.Btime.Sec, x.Btime.Nsec)
	}
	return inodeOf(file)
}
