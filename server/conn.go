package server

import (
	"crypto/tls"
	"errors"
	"io"
	"math"
	"net"
	"os"
	"sync"
	"time"

	"github.com/bloomd-io/bloomd/commands"
	"github.com/bloomd-io/bloomd/internal/resp"
)

const (
	// restAfter is how long after input a connection's read is interrupted, once,
	// to give back its buffers and to look for an end of stream.
	restAfter = 100 * time.Millisecond
	// limitPatience is how long a client with the most unread replies may read none.
	limitPatience = 2 * time.Second
	// closingPatience is the same for a client whose last replies are on their way.
	closingPatience = 30 * time.Second
	// linger is how long input is discarded before a close, which would otherwise
	// reset the connection and could destroy the last reply.
	linger           = time.Second
	handshakeTimeout = 10 * time.Second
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

	work   *workspace // nil while idle
	parked []byte     // the start of a request, while there is no workspace
	active bool       // input came since the last rest, and a read deadline will bring the next

	stoppedServer bool
}

// serveConn runs a session on any connection until it ends, over TLS unless security is nil.
func (s *Server) serveConn(socket net.Conn, security *tls.Config) {
	c := &conn{server: s, outbox: newOutbox(socket)}
	defer c.close()
	c.stream = c.outbox
	if security != nil {
		c.stream = tls.Server(c.outbox, security)
	}

	// Set before the session exists, so that it cannot undo a wake.
	c.setDeadline(handshakeTimeout)
	var err error
	c.session, err = s.engine.Connect(commands.Client{
		Addr: socket.RemoteAddr(), LocalAddr: socket.LocalAddr(), Wake: c.wake, Shutdown: c.shutdown,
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
	c.active = false
	_ = c.outbox.SetReadDeadline(time.Time{})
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
		limits, most := &c.server.limits, math.MaxInt
		if !c.session.Authenticated() {
			limits, most = &strangerLimits, 1 // the next request may be AUTH, and lift the limits
		}
		work.batch.Reset()
		size, parseErr := c.parser.Parse(&work.batch, work.input[used:], &limits.request, most)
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
	limits := &c.server.limits
	if !c.session.Authenticated() {
		limits = &strangerLimits
	}
	if c.outbox.unsent.Load() <= limits.unreadReplies {
		return nil
	}
	return c.outbox.waitFor(limits.unreadReplies, limitPatience, c.session.Killed)
}

func (c *conn) sendError(err error) {
	var reply resp.Writer
	reply.Error(commands.ErrorReply(err))
	_, _ = c.stream.Write(reply.Buffer) // the connection ends either way
}

// finish delivers what is owed to the client, with the reason for the end if that is its fault.
func (c *conn) finish(reason error) {
	c.work, c.parked = nil, nil
	if c.session.Killed() {
		_ = c.outbox.waitFor(0, restAfter, deadline(restAfter))
		return
	}
	if fault, ok := errors.AsType[resp.Error](reason); ok {
		c.server.warnings.Do(func() {
			c.server.logger.Warn("closing a connection", "client", c.outbox.RemoteAddr(), "reason", fault)
		})
		if fault != resp.ErrHTTP { // a browser is told nothing
			c.sendError(fault)
		}
	}
	if secure, ok := c.stream.(*tls.Conn); ok {
		_ = secure.CloseWrite()
	}

	var delivery sync.WaitGroup
	delivery.Go(func() {
		patience := closingPatience
		if errors.Is(reason, errUnread) {
			patience = limitPatience
		}
		if c.outbox.waitFor(0, patience, c.session.Killed) == nil {
			c.outbox.closeWrite()
		}
	})
	// A late invalidation interrupts the read as well.
	for over := deadline(linger); !over() && !c.session.Killed(); {
		c.setDeadline(restAfter)
		if _, err := io.Copy(io.Discard, c.outbox); !errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
	}
	delivery.Wait()
}

func (c *conn) shutdown(save bool) {
	c.stoppedServer = true
	c.server.beginStop(save)
}

// close ends the connection that sent SHUTDOWN last, which tells its client that the directory is free.
func (c *conn) close() {
	if !c.stoppedServer {
		_ = c.outbox.Close()
		return
	}
	go func() {
		<-c.server.done
		_ = c.outbox.Close()
	}()
}

// deadline returns a function that reports whether the time is up.
func deadline(after time.Duration) func() bool {
	start := time.Now()
	return func() bool { return time.Since(start) >= after }
}
