package server

import (
	"crypto/tls"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"github.com/bloomd-io/bloomd/commands"
	"github.com/bloomd-io/bloomd/internal/resp"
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
	reply.Error(commands.ErrorReply(err))
	_, _ = c.stream.Write(reply.Buffer) // the connection ends either way
}

// finish delivers what is owed to the client, with the reason for the end if that is its fault.
func (c *conn) finish(reason error) {
	c.work, c.parked = nil, nil
	if c.session.Killed() || c.stoppedServer {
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
