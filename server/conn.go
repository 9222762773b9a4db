package server

import (
	"cmp"
	"crypto/tls"
	"errors"
	"io"
	"math"
	"net"
	"os"
	"time"

	"github.com/bloomd-io/bloomd/internal/budget"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/session"
)

const (
	// idleAfter is how long after input a connection's read is interrupted, once, so that it
	// can give back its buffers and look for an end of stream. It is also how often a wait polls.
	idleAfter = 100 * time.Millisecond
	// limitPatience is how long a client that has reached the limit of unread replies may read nothing.
	limitPatience    = 2 * time.Second
	handshakeTimeout = 10 * time.Second
	// peekPatience is the timeout of a read that only asks whether there is input.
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
	server  *Server
	outbox  *outbox  // the socket, with writes that never block
	stream  net.Conn // the outbox, or TLS over it
	session *session.Session
	parser  resp.Parser

	work         *workspace // nil while idle
	parked       []byte     // the start of a request, kept here while there is no workspace
	parsed       int        // how much of the workspace's input has been handed to Execute, or -1 in the middle of a batch
	parseFailure error      // why there was no memory for a request's words
	largeReads   bool       // the last read would have filled a small workspace
	active       bool       // input has come since the last call of onInterrupt, and a read deadline is set for the next

	lease      budget.Lease
	pace       pace
	inputBytes int64
	blockedAt  int64 // outbox.sent() when the client seemed to be blocked in a write, or -1

	stoppedServer bool
}

// newConn takes any connection, which speaks TLS unless security is nil.
func (s *Server) newConn(socket net.Conn, security *tls.Config) *conn {
	c := &conn{server: s, outbox: newOutbox(socket), blockedAt: -1}
	wake := c.wake
	c.lease, c.outbox.drained, c.parser.Afford = s.budget.NewLease(wake), wake, c.affordWords
	c.stream = c.outbox
	if security != nil {
		c.stream = tls.Server(c.outbox, security)
	}
	return c
}

// run serves a session until the connection ends.
func (c *conn) run() {
	defer c.lease.Release()
	defer c.close()
	s, socket := c.server, c.outbox.Conn
	// Set before the session exists, so that it cannot undo a wake.
	c.setDeadline(handshakeTimeout)
	var err error
	_, encrypted := c.stream.(*tls.Conn)
	c.session, err = s.engine.Connect(session.Client{
		Addr: socket.RemoteAddr(), LocalAddr: socket.LocalAddr(), Secure: encrypted, Wake: c.wake, Shutdown: c.shutdown,
		MoreInput: c.moreInput, BufferedInput: c.bufferedInput, Extend: c.extend,
	})
	if err != nil {
		c.reject(err)
		return
	}
	defer c.session.Close()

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
		if err := c.onInterrupt(); err != nil {
			return err
		}
		if err := c.readLoop(); !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
	}
}

// readLoopPortable reads and handles input until an error, which a deadline is too.
func (c *conn) readLoopPortable() error {
	for {
		if c.work == nil {
			// An idle connection holds no buffer, so it waits for one byte.
			var first [1]byte
			if _, err := io.ReadFull(c.stream, first[:]); err != nil {
				return err
			}
			space, err := c.space()
			if err == nil {
				err = c.received(copy(space, first[:]))
			}
			if err != nil {
				return err
			}
			continue
		}
		space, err := c.space()
		if err != nil {
			return err
		}
		n, readErr := c.stream.Read(space)
		c.largeReads = n >= min(len(space), smallInput)
		if err := cmp.Or(c.received(n), readErr); err != nil {
			return err
		}
	}
}

// bufferedInput is [session.Client.BufferedInput].
func (c *conn) bufferedInput() bool { return len(c.work.input) > c.parsed }

// moreInput is [session.Client.MoreInput].
func (c *conn) moreInput() bool {
	input := c.work.input
	if c.bufferedInput() || c.outbox.raw != nil && c.outbox.raw.mayHold(1) {
		return true
	}
	if c.direct() {
		return false
	} else if len(input) == cap(input) {
		return true // there is no room to find out
	}
	// Only a read shows what TLS has buffered. These deadlines may undo a wake, but a flush follows Execute anyway.
	c.setDeadline(peekPatience)
	defer c.setDeadline(idleAfter)
	n, _ := c.stream.Read(input[len(input) : len(input)+1]) // the next read meets a lasting error again
	c.work.input = input[:len(input)+n]
	c.session.CountInput(n)
	return n > 0
}

// direct reports whether requests are read straight from the socket.
func (c *conn) direct() bool { return c.outbox.raw != nil && !c.secure() }

func (c *conn) secure() bool { return c.stream != net.Conn(c.outbox) }

// wake makes the connection's goroutine look at its session, by a read deadline in the past. It never blocks.
func (c *conn) wake() {
	_ = c.outbox.SetReadDeadline(time.Unix(1, 0))
	c.outbox.progress.Wake()
}

// setDeadline may undo a wake, so flush must follow it. It fails only on a closed socket, which the next read reports.
func (c *conn) setDeadline(after time.Duration) {
	_ = c.outbox.SetReadDeadline(time.Now().Add(after))
}

// onInterrupt runs whenever a read was interrupted by its deadline or by wake. It gives back
// buffers, sends what other goroutines have left for the client, and sets the next deadline.
func (c *conn) onInterrupt() error {
	c.active = false
	c.releaseWorkspace()
	if err := c.flush(nil); err != nil {
		return err
	}
	if err := c.reserve(0); err != nil { // for invalidations that the client has not read
		return err
	}
	// A connection that holds memory looks again later, since others may come to want that.
	switch c.shrinkLease(); {
	case c.lease.HasTurn():
		c.setDeadline(idleAfter)
	case c.lease.Size() > budget.Allowance:
		c.setDeadline(largePatience)
	default:
		_ = c.outbox.SetReadDeadline(time.Time{})
	}
	return cmp.Or(c.flush(nil), c.checkPace())
}

// received handles n bytes that were read into space.
func (c *conn) received(n int) error {
	if n == 0 {
		return nil
	}
	c.session.CountInput(n)
	c.inputBytes += int64(n)
	if !c.active {
		c.active = true
		c.setDeadline(idleAfter)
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
		if err := cmp.Or(c.execute(work, used+size), parseErr, c.parseFailure); err != nil {
			return err
		}
		if size == 0 {
			break
		}
		used += size
	}
	if used > 0 {
		work.input = work.input[:copy(work.input, work.input[used:])]
		c.releaseWorkspace()
	}
	c.shrinkLease()
	if len(c.unparsed()) > 0 {
		return c.checkPending()
	}
	return nil
}

// execute answers the workspace's batch, which ends at offset parsed in the input.
// It makes one write, unless the batch has to be split for lack of memory.
func (c *conn) execute(work *workspace, parsed int) error {
	for next, end := 0, work.batch.Len(); next < end; {
		n, err := c.prepare(work.batch.Slice(next, end))
		if err = cmp.Or(err, c.checkKilled()); err != nil {
			return err
		}
		if c.parsed = parsed; next+n < end {
			c.parsed = -1
		}
		work.output, n = c.session.Execute(work.output[:0], work.batch.Slice(next, next+n))
		if err := c.flush(work.output); err != nil {
			return err
		}
		if c.session.Quitting() {
			return errQuit
		}
		work.afterExecute()
		if next += n; next < end {
			if c.lease.HasTurn() && c.lease.Contended() {
				work.output = nil
			}
			c.shrinkLease()
		}
	}
	return nil
}

// send sends replies and then the invalidations that are due.
func (c *conn) send(replies []byte) (err error) {
	if c.session.Monitoring() && c.outbox.unsent.Load() <= pieceSize { // otherwise the outbox wakes the connection once it is empty
		replies = c.session.AppendMonitored(replies)
	}
	if replies = c.session.AppendPushes(replies); len(replies) > 0 {
		_, err = c.stream.Write(replies)
	}
	return err
}

// flush is send, and then a wait if the client has left too much unread.
func (c *conn) flush(replies []byte) error {
	if err := c.send(replies); err != nil {
		return err
	}
	if err := c.checkKilled(); err != nil {
		return err
	}
	if limit := c.limits().unreadReplies; c.outbox.unsent.Load() > limit {
		return c.outbox.waitFor(limit, limitPatience, c.checkPace)
	}
	return nil
}

func (c *conn) limits() *connLimits {
	if c.session.Authenticated() {
		return &c.server.limits
	}
	return &unauthenticatedLimits
}

func (c *conn) checkKilled() error {
	if c.session.Killed() {
		return errKilled
	}
	return nil
}
