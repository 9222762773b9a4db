package server

import (
	"cmp"
	"io"
	"math"
	"net"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A rawSocket reads and writes without blocking, and so without telling the scheduler.
type rawSocket struct {
	syscall.RawConn

	// The state of tryWrite, kept here so that its callback is made once.
	write   func(fd uintptr) bool
	data    []byte
	written int
	errno   syscall.Errno
}

// newRawSocket returns nil for a connection that is not a plain socket.
func newRawSocket(socket net.Conn) *rawSocket {
	var raw syscall.RawConn
	var err error
	switch socket := socket.(type) {
	case *net.TCPConn:
		raw, err = socket.SyscallConn()
	case *net.UnixConn:
		raw, err = socket.SyscallConn()
	}
	if raw == nil || err != nil {
		return nil
	}
	r := &rawSocket{RawConn: raw}
	r.write = func(fd uintptr) bool {
		r.written, r.errno = transfer(unix.SYS_SENDTO, fd, r.data)
		return true
	}
	return r
}

// transfer is recv or send, which are shorter ways through the kernel than read and write.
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

// tryWrite writes as much as the kernel takes at once.
func (r *rawSocket) tryWrite(data []byte) (int, error) {
	r.data, r.written = data, 0
	err := r.Write(r.write)
	r.data = nil
	if err == nil && r.errno != 0 && r.errno != unix.EAGAIN {
		err = r.errno
	}
	return r.written, err
}

// readable reports whether the kernel is known to hold input. r may be nil.
func (r *rawSocket) readable() bool {
	var waiting int
	if r != nil {
		_ = r.Control(func(fd uintptr) { waiting, _ = unix.IoctlGetInt(int(fd), unix.SIOCINQ) }) // a closed socket has none
	}
	return waiting > 0
}

// pump reads and handles input until an error, which a deadline is too.
//
// net.Conn.Read learns that a socket is drained from a read that fails. This
// takes a short read as the sign, which saves a system call per request. An end
// of stream that came with the data raises no second event: the next rest finds it.
func (c *conn) pump() error {
	if !c.direct() {
		return c.pumpPortable()
	}
	var failure error
	err := c.outbox.raw.Read(func(fd uintptr) (done bool) {
		for failure == nil {
			space := c.space()
			n, errno := transfer(unix.SYS_RECVFROM, fd, space)
			switch {
			case n > 0:
				failure = c.received(n)
			case errno == 0:
				failure = io.EOF
			case errno != unix.EAGAIN:
				failure = errno
			}
			if failure == nil && n < len(space) {
				if c.active {
					c.release(0)
				} else {
					c.release(maxParked)
				}
				return false
			}
		}
		return true
	})
	return cmp.Or(failure, err)
}

// fileLimit returns how many files the process may have open.
func fileLimit() int {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxInt32
	}
	return int(min(limit.Cur, math.MaxInt32))
}
