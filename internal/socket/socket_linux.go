// Package socket reads and writes sockets without telling the scheduler. That is safe because Go's sockets never block.
// An ordinary system call wakes the runtime's monitor thread, and that takes longer than a small message does.
package socket

import (
	"io"
	"net"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Send is one attempt to write. It uses sendto, which takes a shorter way through the kernel than write.
func Send(fd uintptr, data []byte) (int, syscall.Errno) { return transfer(unix.SYS_SENDTO, fd, data) }

// Receive is Send for a read.
func Receive(fd uintptr, space []byte) (int, syscall.Errno) {
	return transfer(unix.SYS_RECVFROM, fd, space)
}

func transfer(call, fd uintptr, data []byte) (int, syscall.Errno) {
	for {
		n, _, errno := syscall.RawSyscall6(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data)), unix.MSG_NOSIGNAL, 0, 0)
		if errno == 0 {
			return int(n), 0
		} else if errno != unix.EINTR {
			return 0, errno
		}
	}
}

// Direct returns a connection that reads with Receive and writes with Send, if it is one of TCP.
func Direct(conn net.Conn) net.Conn {
	if tcp, ok := conn.(*net.TCPConn); ok {
		if raw, err := tcp.SyscallConn(); err == nil {
			return &direct{conn, raw}
		}
	}
	return conn
}

type direct struct {
	net.Conn
	raw syscall.RawConn
}

func (c *direct) Read(space []byte) (n int, err error) {
	if len(space) == 0 {
		return 0, nil
	}
	var errno syscall.Errno
	err = c.raw.Read(func(fd uintptr) (done bool) {
		n, errno = Receive(fd, space)
		return errno != unix.EAGAIN
	})
	switch {
	case err != nil:
		return 0, err
	case errno != 0:
		return 0, errno
	case n == 0:
		return 0, io.EOF
	}
	return n, nil
}

func (c *direct) Write(data []byte) (written int, err error) {
	var errno syscall.Errno
	err = c.raw.Write(func(fd uintptr) (done bool) {
		for errno = 0; errno == 0 && written < len(data); {
			var n int
			n, errno = Send(fd, data[written:])
			written += n
		}
		return errno != unix.EAGAIN
	})
	if err == nil && errno != 0 {
		err = errno
	}
	return written, err
}
