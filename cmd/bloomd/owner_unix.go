//go:build unix

package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// becomeOwner has root go on as the user whose data is in dir, since that user's server could not read files that root made.
// It then returns "." for dir, because the user may have no way to it: systemd keeps it in a folder that only root can enter.
func becomeOwner(dir string) (string, error) {
	var stat syscall.Stat_t
	if os.Geteuid() != 0 || syscall.Stat(filepath.Join(dir, "FORMAT"), &stat) != nil || stat.Uid == 0 {
		return dir, nil
	}
	if err := cmp.Or(os.Chdir(dir), syscall.Setgid(int(stat.Gid)), syscall.Setuid(int(stat.Uid))); err != nil {
		return "", fmt.Errorf("becoming the user %d, who owns %s: %w", stat.Uid, dir, err)
	}
	return ".", nil
}
