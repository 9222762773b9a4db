//go:build !linux

package cluster

import "os"

func identityOf(file *os.File) string { return inodeOf(file) }
