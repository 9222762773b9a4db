package peer

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/bloomd-io/bloomd/internal/socket"
)

const (
	// greetingTimeout bounds the opening of a connection, on both sides.
	greetingTimeout = 3 * time.Second
	// maxGreetings is how many connections may be opening at once. One more ends
	// the oldest, so that idle connections cannot keep a peer out.
	maxGreetings = 256
	// maxServed is how many admitted connections are served at once. Each node of each other shard takes one.
	maxServed = 2048
)

// Config describes a node's port.
type Config struct {
	Bind        string       // where to listen
	Address     string       // where the other nodes reach it
	Credentials *Credentials // nil: peers prove nothing, and nothing is encrypted
	Logger      *slog.Logger
}

// A Handler serves a connection until it ends.
type Handler func(net.Conn)

// Port accepts and dials the connections of one node.
type Port struct {
	config   Config
	listener net.Listener
	open     context.Context // every connection ends with it
	shut     context.CancelFunc
	served   chan struct{} // a semaphore of maxServed
	accepted atomic.Int32  // connections that have not ended
	running  sync.WaitGroup
	warnings rate.Sometimes
}

// Listen opens the port. Connections wait until Serve is called.
func Listen(config Config) (*Port, error) {
	listener, err := net.Listen("tcp", config.Bind)
	if err != nil {
		return nil, fmt.Errorf("opening the peer port: %w", err)
	}
	p := &Port{config: config, listener: listener, served: make(chan struct{}, maxServed)}
	p.warnings.Interval = 10 * time.Second
	p.open, p.shut = context.WithCancel(context.Background())
	return p, nil
}

// Serve starts to accept connections. For each authenticated peer, admit returns the
// handler of its request, or the reason to refuse it.
func (p *Port) Serve(admit func(Request) (Handler, error)) {
	p.running.Go(func() {
		var greetings [maxGreetings]func()
		for slot := 0; p.open.Err() == nil; {
			raw, err := p.listener.Accept()
			if err != nil {
				select { // out of descriptors, most likely
				case <-p.open.Done():
				case <-time.After(50 * time.Millisecond):
				}
				continue
			}
			conn := p.track(raw)
			var decided sync.Once // either the greeting ends or the connection is evicted, whichever is first
			if evict := greetings[slot]; evict != nil {
				evict()
			}
			greetings[slot] = func() { decided.Do(func() { conn.Close() }) }
			slot = (slot + 1) % maxGreetings
			p.accepted.Add(1)
			p.running.Go(func() { p.serve(conn, admit, func() { decided.Do(func() {}) }) })
		}
	})
}

// Busy reports whether any connection from outside is open.
func (p *Port) Busy() bool { return p.accepted.Load() > 0 }

func (p *Port) serve(conn net.Conn, admit func(Request) (Handler, error), greeted func()) {
	defer p.accepted.Add(-1)
	defer conn.Close()
	secured, request, err := p.greet(conn)
	if err != nil {
		p.warnings.Do(func() {
			p.config.Logger.Warn("turned away a connection to the peer port", "from", conn.RemoteAddr().String(), "error", err)
		})
		return
	}
	var handler Handler
	select {
	case p.served <- struct{}{}:
		defer func() { <-p.served }()
		handler, err = admit(request)
	default:
		err = errors.New("too many peer connections")
	}
	greeted()
	if answer(secured, err) == nil && secured.SetDeadline(time.Time{}) == nil {
		handler(secured)
	}
}

func (p *Port) greet(conn net.Conn) (net.Conn, Request, error) {
	if err := conn.SetDeadline(time.Now().Add(greetingTimeout)); err != nil {
		return nil, Request{}, err
	}
	line, err := readLine(conn)
	if err != nil {
		return nil, Request{}, err
	}
	fields := strings.Fields(line)
	if len(fields) != 3 || !strings.HasPrefix(fields[0], protocol) {
		return nil, Request{}, answer(conn, errors.New("this is a peer port of bloomd"))
	}
	version, err := agree(fields[0][len(protocol):])
	host, _, addressErr := net.SplitHostPort(fields[1])
	if addressErr != nil || host == "" {
		err = errors.New("malformed address")
	} else if err == nil && fields[2] != p.config.Credentials.mode() {
		err = errors.New("only one of the two nodes has a peer secret or certificate")
	}
	if err != nil {
		return nil, Request{}, answer(conn, err)
	}
	if err := writeLine(conn, fmt.Sprint(accepted, " ", version)); err != nil {
		return nil, Request{}, err
	}
	if p.config.Credentials != nil {
		conn = tls.Server(conn, p.config.Credentials.config(host))
	}
	if line, err = readLine(conn); err != nil {
		return nil, Request{}, err
	}
	request, err := parseRequest(line)
	return conn, request, err
}

// Dial opens a connection to a service of the node at address.
func (p *Port) Dial(address string, request Request) (net.Conn, error) {
	dialer := net.Dialer{Deadline: time.Now().Add(greetingTimeout)}
	raw, err := dialer.DialContext(p.open, "tcp", address)
	if err != nil {
		return nil, err
	}
	conn := p.track(raw)
	secured, err := p.introduce(conn, address, request, dialer.Deadline)
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("greeting %s: %w", address, err)
	}
	return secured, nil
}

func (p *Port) introduce(conn net.Conn, address string, request Request, deadline time.Time) (net.Conn, error) {
	host, _, err := net.SplitHostPort(address)
	if err = errors.Join(err, conn.SetDeadline(deadline)); err != nil {
		return nil, err
	}
	version, err := ask(conn, fmt.Sprint(protocol, Version, " ", p.config.Address, " ", p.config.Credentials.mode()))
	if err == nil {
		_, err = agree(version)
	}
	if err != nil {
		return nil, err
	}
	if p.config.Credentials != nil {
		conn = clientConn{tls.Client(conn, p.config.Credentials.config(host))}
	}
	if _, err := ask(conn, request.line()); err != nil {
		return nil, err
	}
	return conn, conn.SetDeadline(time.Time{})
}

// Close ends every connection, dialed or accepted, and waits for the handlers.
func (p *Port) Close() error {
	p.shut()
	err := p.listener.Close()
	p.running.Wait()
	return err
}

func (p *Port) track(conn net.Conn) net.Conn {
	// A ReadIndex is two small messages, so socket.Direct gives a group of three a tenth more lookups on two cores.
	return tracked{socket.Direct(conn), context.AfterFunc(p.open, func() { conn.Close() })}
}

// tracked is a connection that ends with its port.
type tracked struct {
	net.Conn
	forget func() bool
}

func (c tracked) Close() error {
	c.forget()
	return c.Conn.Close()
}

// A clientConn closes without TLS's close_notify, which waits seconds for a peer that has stopped reading.
type clientConn struct{ *tls.Conn }

func (c clientConn) Close() error { return c.NetConn().Close() }
