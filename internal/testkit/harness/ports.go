package harness

import (
	"errors"
	"net"
	"runtime"
	"strconv"
	"sync"
	"syscall"
)

// Ports lie below the range of outgoing connections, one of which could otherwise
// take a port during a restart. Test processes run side by side, so each claims
// blocks of its own, by listening on a block's first port for as long as it lives.
const (
	firstPort, lastPort = 12000, 32000
	portBlock           = 250
)

var ports = struct {
	sync.Mutex
	next   int
	claims []net.Listener
}{next: firstPort}

// FreePort returns an unused loopback port that no other test will be given.
func FreePort() (int, error) {
	ports.Lock()
	defer ports.Unlock()
	if runtime.GOOS == "linux" {
		// A child that is being started would inherit the probe, and keep its port for a moment.
		syscall.ForkLock.RLock()
		defer syscall.ForkLock.RUnlock()
	}
	for ports.next < lastPort {
		port := ports.next
		ports.next++
		listener, err := net.Listen("tcp", Loopback(port))
		switch claim := port%portBlock == 0; {
		case claim && err != nil:
			ports.next = port + portBlock
		case claim:
			ports.claims = append(ports.claims, listener)
		case err == nil:
			return port, listener.Close()
		}
	}
	return 0, errors.New("found no free port")
}

// Loopback returns the address of a local port.
func Loopback(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }
