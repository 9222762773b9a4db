package load

import (
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// A poller drives every stream from one thread, with one write and one read per
// round trip. Goroutines would add a failed read and a switch to each, and
// without a pipeline the generator would then be slower than the server.
type poller struct {
	epoll   int
	streams []*stream
	sockets []int
	spin    bool
	spun    time.Duration
}

// newPoller takes the streams' sockets away from Go's own poller.
func newPoller(streams []*stream) (*poller, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	p := &poller{epoll: epoll, streams: streams}
	for _, s := range streams {
		if err := p.adopt(s); err != nil {
			return nil, errors.Join(fmt.Errorf("taking over a socket: %w", err), p.close())
		}
	}
	return p, nil
}

func (p *poller) adopt(s *stream) error {
	raw, err := s.conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return err
	}
	var socket int
	var dupErr error
	err = raw.Control(func(fd uintptr) { socket, dupErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if err = errors.Join(err, dupErr); err != nil {
		return err
	}
	event := unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(len(p.sockets))}
	p.sockets = append(p.sockets, socket)
	timeout := unix.NsecToTimeval(int64(harness.Patience))
	return errors.Join(
		s.conn.Close(),
		unix.SetNonblock(socket, false), // so that one write sends a whole request
		unix.SetsockoptTimeval(socket, unix.SOL_SOCKET, unix.SO_SNDTIMEO, &timeout),
		unix.EpollCtl(p.epoll, unix.EPOLL_CTL_ADD, socket, &event))
}

func (p *poller) run(next func(*stream) bool) error {
	active := 0
	send := func(i int) error {
		if !next(p.streams[i]) {
			return nil
		}
		active++
		return writeAll(p.sockets[i], p.streams[i].request)
	}
	for i := range p.streams {
		if err := send(i); err != nil {
			return err
		}
	}
	events := make([]unix.EpollEvent, len(p.streams))
	for active > 0 {
		ready, err := p.wait(events)
		if err != nil {
			return err
		}
		for _, event := range events[:ready] {
			s := p.streams[event.Fd]
			n, err := unix.Read(p.sockets[event.Fd], s.space())
			if err == nil && n == 0 {
				err = io.ErrUnexpectedEOF
			}
			if err == nil {
				err = s.received(n)
			}
			if err == nil && !s.pending {
				active--
				err = send(int(event.Fd))
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// wait returns how many of events it has filled, which is at least one.
func (p *poller) wait(events []unix.EpollEvent) (int, error) {
	timeout := int(harness.Patience.Milliseconds())
	if p.spin {
		timeout = 0
	}
	for start := time.Now(); ; {
		asked := time.Since(start)
		ready, err := unix.EpollWait(p.epoll, events, timeout)
		switch {
		case ready > 0:
			if p.spin {
				p.spun += asked
			}
			return ready, nil
		case err != nil && !errors.Is(err, unix.EINTR):
			return 0, err
		case time.Since(start) > harness.Patience:
			return 0, errors.New("the server has stopped answering")
		}
	}
}

func writeAll(socket int, data []byte) error {
	for len(data) > 0 {
		n, err := unix.Write(socket, data)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
		data = data[max(n, 0):]
	}
	return nil
}

func (p *poller) close() error {
	err := unix.Close(p.epoll)
	for _, socket := range p.sockets {
		err = errors.Join(err, unix.Close(socket))
	}
	return err
}
