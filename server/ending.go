package server

import (
	"crypto/tls"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"github.com/bloomd-io/bloomd/internal/budget"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/session"
)

const (
	// closingPatience is how long a client whose last replies are on their way may read none.
	closingPatience = 30 * time.Second
	// linger is how long input is discarded before a close, which would otherwise
	// reset the connection and could destroy the last reply.
	linger = time.Second
)

func (c *conn) sendError(err error) {
	var reply resp.Writer
	reply.Error(session.ErrorReply(err))
	_, _ = c.stream.Write(reply.Buffer) // the connection ends either way
}

// reject answers a connection that gets no session.
func (c *conn) reject(reason error) {
	c.setDeadline(linger)
	c.sendError(reason)
	_ = c.outbox.waitFor(0, linger, func() error { return nil })
}

// finish sends the remaining replies, and then the reason for the end if the client has caused it.
func (c *conn) finish(reason error) {
	c.work, c.parked, c.active = nil, nil, false
	c.shrinkLease()
	if c.session.Killed() || c.stoppedServer {
		c.flushBriefly()
		return
	}
	if fault, ok := c.faultOf(reason); ok {
		c.server.warnings.Do(func() {
			c.server.logger.Warn("closing a connection", "client", c.outbox.RemoteAddr(), "reason", fault)
		})
		if fault == errStalled && c.lease.Size() > budget.Allowance {
			c.sendError(fault) // which arrives unless replies are ahead of it
			c.flushBriefly()
			return
		}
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
		if c.outbox.waitFor(0, patience, func() error { c.shrinkLease(); return c.checkPace() }) == nil {
			c.outbox.closeWrite()
		}
	})
	c.discardInput(reason)
	delivery.Wait()
}

// flushBriefly waits only a moment for the last replies to be sent.
func (c *conn) flushBriefly() {
	over := deadline(idleAfter)
	_ = c.outbox.waitFor(0, idleAfter, func() error {
		if over() {
			return errKilled
		}
		return nil
	})
}

// discardInput lets a client finish writing, since most read no reply before that.
func (c *conn) discardInput(reason error) {
	_, tooLarge := errors.AsType[budget.TooLargeError](reason)
	// A late invalidation interrupts the read as well.
	for over, allOver := deadline(linger), deadline(closingPatience); !over() && !allOver() && !c.session.Killed(); {
		c.setDeadline(idleAfter)
		n, err := io.Copy(io.Discard, c.outbox)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return
		} else if tooLarge && n > 0 {
			over = deadline(linger)
		}
	}
}

func (c *conn) shutdown(save bool) {
	c.stoppedServer = true
	c.server.beginStop(save)
}

// close closes the socket. That of a client that sent SHUTDOWN stays open until
// the server has stopped, so that its end tells the client that the directory is free.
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

// faultOf returns what a client is told about the end of its connection, if that is its fault.
func (c *conn) faultOf(reason error) (fault resp.Error, ok bool) {
	if _, tooLarge := errors.AsType[budget.TooLargeError](reason); tooLarge {
		c.server.budget.CountRefusal()
		return session.ErrorReply(reason), true
	}
	return errors.AsType[resp.Error](reason)
}
