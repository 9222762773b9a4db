package socket

import "golang.org/x/sys/windows"

// Package syscall has the Unix names on Windows too, but no call returns them.
const errRefused, errReset, errBroken = windows.WSAECONNREFUSED, windows.WSAECONNRESET, windows.WSAECONNABORTED
