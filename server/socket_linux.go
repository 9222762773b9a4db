package server

import (
	"cmp"
	"errors"
	"io"
	"math"
	"net"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/bloomd-io/bloomd/internal/budget"
	"github.com/bloomd-io/bloomd/internal/socket"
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
func newRawSocket(conn net.Conn) *rawSocket {
	var raw syscall.RawConn
	var err error
	switch conn := conn.(type) {
	case *net.TCPConn:
		raw, err = conn.SyscallConn()
	case *net.UnixConn:
		raw, err = conn.SyscallConn()
	}
	if raw == nil || err != nil {
		return nil
	}
	r := &rawSocket{RawConn: raw}
	r.write = func(fd uintptr) bool {
		r.written, r.errno = socket.Send(fd, r.data)
		return true
	}
	return r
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

// mayHold is false if the kernel is known to hold less input than that. r may be nil.
func (r *rawSocket) mayHold(bytes int) bool {
	if r == nil {
		return true
	}
	var waiting int
	_ = r.Control(func(fd uintptr) { waiting, _ = unix.IoctlGetInt(int(fd), unix.SIOCINQ) }) // a closed socket has none
	return waiting >= bytes
}

// nothingToRead reports whether a read would find nothing, not even the end of the stream.
func nothingToRead(fd uintptr) bool {
	var next [1]byte
	_, _, err := unix.Recvfrom(int(fd), next[:], unix.MSG_PEEK)
	return errors.Is(err, unix.EAGAIN)
}

// readLoop reads and handles input until an error, which a deadline is too.
//
// net.Conn.Read learns that a socket is drained from a read that fails. This
// takes a short read as the sign, which saves a system call per request. An end
// of stream that came with the data raises no second event: the read after the next onInterrupt finds it.
func (c *conn) readLoop() error {
	if !c.direct() {
		return c.readLoopPortable()
	}
	var failure error
	err := c.outbox.raw.Read(func(fd uintptr) (done bool) {
		for failure == nil {
			if !c.active && (c.parked != nil || c.lease.Size() > budget.Allowance) && nothingToRead(fd) {
				return false // rather than wait for memory that it has no use for
			}
			var space []byte
			if space, failure = c.space(); failure != nil {
				break
			}
			n, errno := socket.Receive(fd, space)
			switch {
			case n > 0:
				c.largeReads = n >= min(len(space), smallInput)
				failure = c.received(n)
			case errno == 0:
				failure = io.EOF
			case errno != unix.EAGAIN:
				failure = errno
			}
			if failure == nil && n < len(space) {
				if n == 0 && (!c.active || len(c.work.input) == 0) {
					c.releaseWorkspace()
					c.shrinkLease()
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
