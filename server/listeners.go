package server

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/bloomd-io/bloomd/internal/socket"
)

// A transport is a kind of listener.
type transport string

const (
	plainTCP    transport = "tcp"
	secureTCP   transport = "tls"
	unixSocket  transport = "unix"
	metricsHTTP transport = "metrics"
)

type listener struct {
	net.Listener
	transport transport
}

type listeners []listener

// An endpoint is a TCP address to listen on.
type endpoint struct {
	*net.TCPAddr
	address   string // as it was given
	transport transport
}

func (c Config) endpoints() (endpoints []endpoint, _ error) {
	for _, kind := range []struct {
		transport transport
		addresses string
	}{{plainTCP, c.Addr}, {secureTCP, c.TLSAddr}, {metricsHTTP, c.MetricsAddr}} {
		for address := range strings.FieldsFuncSeq(kind.addresses, func(r rune) bool { return r == ',' || r == ' ' }) {
			resolved, err := net.ResolveTCPAddr("tcp", address)
			if err != nil {
				return nil, listenError(address, err)
			}
			endpoints = append(endpoints, endpoint{resolved, address, kind.transport})
		}
	}
	return endpoints, nil
}

// listen opens all of a configuration's listeners, or none.
func listen(config Config, endpoints []endpoint) (opened listeners, err error) {
	defer func() {
		if err != nil {
			opened.close()
		}
	}()
	for _, e := range endpoints {
		l, err := listenTCP(e.TCPAddr)
		if err != nil {
			return opened, listenError(e.address, err)
		}
		opened = append(opened, listener{l, e.transport})
	}
	if config.UnixSocket != "" {
		l, err := listenUnix(config.UnixSocket, config.UnixSocketMode)
		if err != nil {
			return opened, listenError(config.UnixSocket, err)
		}
		opened = append(opened, listener{l, unixSocket})
	}
	return opened, nil
}

// mayExpose reports whether a kind of listener may be reachable from other machines while a user needs no password.
func (c Config) mayExpose(kind transport) bool {
	return kind == secureTCP && c.certifiesClients() || c.Unprotected || kind == metricsHTTP // which shows neither keys nor items
}

func listenTCP(resolved *net.TCPAddr) (*net.TCPListener, error) {
	// Go would take 0.0.0.0 to mean IPv6 as well, and :: to mean IPv4.
	network := "tcp"
	if ip, ok := netip.AddrFromSlice(resolved.IP); ok && ip.Unmap().Is4() {
		network = "tcp4"
	} else if ok {
		network = "tcp6"
	}
	return net.ListenTCP(network, resolved)
}

func listenUnix(path string, mode fs.FileMode) (net.Listener, error) {
	// A server that was killed leaves its socket behind. Anything else at the path stays.
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		if live, err := net.Dial("unix", path); err == nil {
			_ = live.Close()
		} else if socket.IsRefused(err) {
			_ = os.Remove(path) // or Listen says what is wrong
		}
	}
	l, err := net.Listen("unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, mode); err != nil {
		_ = l.Close()
		return nil, err
	}
	return l, nil
}

func listenError(address string, err error) error {
	if cause, ok := errors.AsType[*os.SyscallError](err); ok {
		err = cause.Err // what surrounds it repeats the address
	}
	return fmt.Errorf("cannot listen on %s: %w", address, err)
}

func (all listeners) close() {
	for _, l := range all {
		_ = l.Close() // nothing is lost if it fails
	}
}

// first returns the address of the first listener of a kind, or nil.
func (all listeners) first(kind transport) net.Addr {
	for _, l := range all {
		if l.transport == kind {
			return l.Addr()
		}
	}
	return nil
}

func (all listeners) address(kind transport) string {
	if address := all.first(kind); address != nil {
		return address.String()
	}
	return ""
}

func (all listeners) port(kind transport) int {
	if address, ok := all.first(kind).(*net.TCPAddr); ok {
		return address.Port
	}
	return 0
}

// hosts returns the IP addresses on which clients are served.
func (all listeners) hosts() string {
	var hosts []string
	for _, l := range all {
		if address, ok := l.Addr().(*net.TCPAddr); ok && l.transport != metricsHTTP && !slices.Contains(hosts, address.IP.String()) {
			hosts = append(hosts, address.IP.String())
		}
	}
	return strings.Join(hosts, " ")
}
