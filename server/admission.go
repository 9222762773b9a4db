package server

import (
	"net"

	"github.com/bloomd-io/bloomd/internal/budget"
)

const (
	// connectionBytes is what a connection takes even when idle: its goroutine, its session and its socket.
	connectionBytes = 12<<10 + budget.Allowance
	// tlsBytes is what TLS adds: it keeps a buffer for the largest records that it has read.
	tlsBytes = 44 << 10
	// maxRejecting bounds the connections that are being told that there is no memory for them.
	maxRejecting = 32

	// Under a smaller budget than this, the kernel's buffers for a few busy sockets would outweigh it.
	roomyBudget     = 256 << 20
	minSocketBuffer = 64 << 10
)

// admit waits for a connection's memory, and returns what serves it or turns it away.
func (s *Server) admit(c *conn) func() {
	bytes := int64(connectionBytes)
	if c.secure() {
		bytes += tlsBytes
	}
	err := s.budget.Connect(bytes)
	if err == nil {
		return func() {
			defer s.budget.Disconnect(bytes)
			s.limitSocketBuffers(c.outbox.Conn)
			c.run()
		}
	}
	s.warnings.Do(func() { s.logger.Warn("refusing a connection", "reason", err) })
	s.rejecting <- struct{}{}
	return func() {
		defer func() { <-s.rejecting }()
		defer c.close()
		c.reject(s.engine.Reject())
	}
}

// limitSocketBuffers keeps the kernel from growing them to megabytes each, which cgroup v2 counts as the container's.
func (s *Server) limitSocketBuffers(socket net.Conn) {
	limit := s.budget.Stats().Limit
	if tcp, ok := socket.(*net.TCPConn); ok && limit > 0 && limit < roomyBudget {
		size := max(int(limit/256), minSocketBuffer)
		_, _ = tcp.SetReadBuffer(size), tcp.SetWriteBuffer(size) // a socket that refuses is served all the same
	}
}
