package server

import (
	"crypto/tls"
	"errors"
	"io"
	"math"
	"net"
	"os"
	"time"

	"github.com/bloomd-io/bloomd/commands"
	"github.com/bloomd-io/bloomd/internal/resp"
)

const (
	// restAfter is how long after input a connection's read is interrupted, once,
	// to give back its buffers and to look for an end of stream.
	restAfter = 100 * time.Millisecond
	// hugePatience is how much longer the buffers of a huge request wait for another, since making them takes longer than using them.
	hugePatience = time.Second
	// limitPatience is how long a client with the most unread replies may read none.
	limitPatience    = 2 * time.Second
	handshakeTimeout = 10 * time.Second
	// peekPatience is how long a read waits that only asks whether there is input.
	peekPatience = 5 * time.Millisecond
)

var (
	errQuit   = errors.New("the client said goodbye")
	errKilled = errors.New("the connection was ended by the server")
)

// A conn is one client's connection. One goroutine reads, runs and answers its
// requests and sends its invalidations, so none of those can overtake a reply.
// Other goroutines only call wake.
type conn struct {
	server   *Server
	outbox   *outbox  // the socket, with writes that never block
	stream   net.Conn // the outbox, or TLS over it
	session  *commands.Session
	executor commands.Executor
	parser   resp.Parser

	work      *workspace // nil while idle
	parked    []byte     // the start of a request, while there is no workspace
	parsed    int        // how much of the workspace's input the batches so far were parsed from
	active    bool       // input came since the last rest, and a read deadline will bring the next
	expecting bool       // the last rest kept a huge workspace, and a read deadline will bring the next

	stoppedServer bool
}

// newConn takes any connection, which speaks TLS unless security is nil.
func (s *Server) newConn(socket net.Conn, security *tls.Config) *conn {
	c := &conn{server: s, outbox: newOutbox(socket)}
	c.stream = c.outbox
	if security != nil {
		c.stream = tls.Server(c.outbox, security)
	}
	return c
}

// run serves a session until the connection ends.
func (c *conn) run() {
	defer c.close()
	s, socket := c.server, c.outbox.Conn
	// Set before the session exists, so that it cannot undo a wake.
	c.setDeadline(handshakeTimeout)
	var err error
	c.session, err = s.engine.Connect(commands.Client{
		Addr: socket.RemoteAddr(), LocalAddr: socket.LocalAddr(), Wake: c.wake, Shutdown: c.shutdown, MoreInput: c.moreInput,
	})
	if err != nil {
		c.setDeadline(linger)
		c.sendError(err)
		_ = c.outbox.waitFor(0, linger, func() bool { return false })
		return
	}
	c.executor = s.engine.Executor(c.session)
	defer c.executor.Close()

	if secure, ok := c.stream.(*tls.Conn); ok {
		if err := secure.Handshake(); err != nil {
			s.logger.Debug("TLS handshake failed", "client", socket.RemoteAddr(), "error", err)
			c.finish(err)
			return
		}
	}
	c.finish(c.serve())
}

// serve returns why the connection ends.
func (c *conn) serve() error {
	for {
		if err := c.rest(); err != nil {
			return err
		}
		if err := c.pump(); !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
	}
}

// pumpPortable reads and handles input until an error, which a deadline is too.
func (c *conn) pumpPortable() error {
	if !c.active {
		// An idle connection waits without a buffer.
		var first [1]byte
		if _, err := io.ReadFull(c.stream, first[:]); err != nil {
			return err
		}
		if err := c.received(copy(c.space(), first[:])); err != nil {
			return err
		}
	}
	for {
		n, readErr := c.stream.Read(c.space())
		if err := c.received(n); err != nil {
			return err
		}
		if readErr != nil {
			return readErr
		}
	}
}

// moreInput is [commands.Client.MoreInput].
func (c *conn) moreInput() bool {
	if len(c.work.input) > c.parsed || c.outbox.raw.readable() {
		return true
	}
	if c.direct() {
		return false
	}
	// Only a read shows what TLS holds. The flush after Execute makes up for a wake that these deadlines undo.
	c.setDeadline(peekPatience)
	defer c.setDeadline(restAfter)
	var next [1]byte
	n, _ := c.stream.Read(next[:]) // the next read meets a lasting error again
	c.work.input = append(c.work.input, next[:n]...)
	c.session.CountInput(n)
	return n > 0
}

// direct reports whether requests are read straight from the socket.
func (c *conn) direct() bool { return c.outbox.raw != nil && c.stream == net.Conn(c.outbox) }

// wake makes the connection's goroutine look at its session. It never blocks.
func (c *conn) wake() {
	_ = c.outbox.SetReadDeadline(time.Unix(1, 0))
	c.outbox.nudge()
}

// setDeadline may undo a wake, so flush must follow it. It fails only on a closed socket, which the next read reports.
func (c *conn) setDeadline(after time.Duration) {
	_ = c.outbox.SetReadDeadline(time.Now().Add(after))
}

// rest runs whenever a read was interrupted.
func (c *conn) rest() error {
	c.expecting, c.active = c.active && c.work != nil && c.work.huge(), false
	if c.expecting {
		c.setDeadline(hugePatience)
	} else {
		_ = c.outbox.SetReadDeadline(time.Time{})
	}
	c.release(maxParked)
	return c.flush(nil)
}

// received handles n bytes that were read into space.
func (c *conn) received(n int) error {
	if n == 0 {
		return nil
	}
	c.session.CountInput(n)
	if !c.active {
		c.active = true
		c.setDeadline(restAfter)
		if err := c.flush(nil); err != nil {
			return err
		}
	}
	work := c.work
	work.input = work.input[:len(work.input)+n]
	used := 0
	for used < len(work.input) {
		most := math.MaxInt
		if !c.session.Authenticated() {
			most = 1 // it may be AUTH, and lift the limits for the next
		}
		work.batch.Reset()
		size, parseErr := c.parser.Parse(&work.batch, work.input[used:], &c.limits().request, most)
		c.parsed = used + size
		if err := c.execute(work); err != nil {
			return err
		}
		if parseErr != nil {
			return parseErr
		}
		if size == 0 {
			break
		}
		used += size
	}
	if used > 0 {
		work.input = work.input[:copy(work.input, work.input[used:])]
	}
	return nil
}

// execute answers a batch with one write, unless its replies are very large.
func (c *conn) execute(work *workspace) error {
	for next, end := 0, work.batch.Len(); next < end; {
		if c.session.Killed() {
			return errKilled
		}
		var done int
		work.output, done = c.executor.Execute(work.output[:0], work.batch.Slice(next, end))
		next += done
		if err := c.flush(work.output); err != nil {
			return err
		}
		if c.session.Quitting() {
			return errQuit
		}
	}
	return nil
}

// flush sends replies and then the invalidations that are due.
func (c *conn) flush(replies []byte) error {
	if replies = c.session.AppendPushes(replies); len(replies) > 0 {
		if _, err := c.stream.Write(replies); err != nil {
			return err
		}
	}
	if c.session.Killed() {
		return errKilled
	}
	if limit := c.limits().unreadReplies; c.outbox.unsent.Load() > limit {
		return c.outbox.waitFor(limit, limitPatience, c.session.Killed)
	}
	return nil
}

func (c *conn) limits() *connLimits {
	if c.session.Authenticated() {
		return &c.server.limits
	}
	return &strangerLimits
}
