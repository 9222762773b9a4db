//go:build !windows

package socket

import "syscall"

const errRefused, errReset, errBroken = syscall.ECONNREFUSED, syscall.ECONNRESET, syscall.EPIPE
