//go:build !linux

package disk

import "github.com/cockroachdb/pebble/v2/vfs"

func yielding(file vfs.File, _ string) vfs.File { return file }

// StartWriteback does nothing on this system.
func StartWriteback(vfs.File, int64, int64) {}

// Uncache does nothing on this system.
func Uncache(vfs.File, int64, int64) {}
