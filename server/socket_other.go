//go:build !linux

package server

import (
	"math"
	"net"
)

// rawSocket is Linux's fast path. Here every write goes through the outbox's queue.
type rawSocket struct{}

func newRawSocket(net.Conn) *rawSocket { return nil }

func (*rawSocket) tryWrite([]byte) (int, error) { return 0, nil }

func (*rawSocket) mayHold(int) bool { return true }

func (c *conn) readLoop() error { return c.readLoopPortable() }

func fileLimit() int { return math.MaxInt32 }
