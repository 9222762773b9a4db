//go:build !linux

package socket

import "net"

// Direct changes nothing on this system.
func Direct(conn net.Conn) net.Conn { return conn }
