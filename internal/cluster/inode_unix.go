//go:build unix

package cluster

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

func inodeOf(file *os.File) string {
	var stat unix.Stat_t
	_ = unix.Fstat(int(file.Fd()), &stat) // it fails only for a file that is not open
	return strconv.FormatUint(stat.Ino, 10)
}
