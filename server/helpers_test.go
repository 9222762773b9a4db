package server

import (
	"cmp"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

// start runs a server on a free port, in memory unless it is given a directory.
func start(t *testing.T, config Config) *Server {
	t.Helper()
	config.Addr, config.InMemory = "127.0.0.1:0", config.Dir == ""
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	s, err := Start(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	return s
}

// testTLS borrows the standard library's test certificate.
func testTLS() (server, client *tls.Config) {
	web := httptest.NewTLSServer(nil)
	defer web.Close()
	return &tls.Config{Certificates: web.TLS.Certificates},
		&tls.Config{RootCAs: web.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs, ServerName: "127.0.0.1"}
}

// A caller is a client's end of a connection.
type caller struct {
	*harness.Client
	t *testing.T
}

type connector func() caller

// disguised hides that a connection is a socket, so that it takes the path of systems other than Linux.
type disguised struct{ net.Conn }

func (d disguised) CloseWrite() error { return d.Conn.(*net.TCPConn).CloseWrite() }

func dialer(t *testing.T, s *Server, kind transport, security *tls.Config) func() (net.Conn, error) {
	switch kind {
	case plainTCP, unixSocket:
		return func() (net.Conn, error) { return net.Dial(string(kind), s.listeners.address(kind)) }
	case secureTCP:
		return func() (net.Conn, error) { return tls.Dial("tcp", s.TLSAddr(), security) }
	}
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	s.running.Go(func() {
		for socket, err := l.Accept(); err == nil; socket, err = l.Accept() {
			s.running.Go(s.admit(s.newConn(disguised{socket}, nil)))
		}
	})
	return func() (net.Conn, error) { return net.Dial("tcp", l.Addr().String()) }
}

// overEachTransport runs a test on a new server for each kind of connection, in parallel.
func overEachTransport(t *testing.T, config Config, test func(*testing.T, connector)) {
	overTransports(t, []transport{plainTCP, secureTCP, unixSocket, "portable"}, config, test)
}

func overTransports(t *testing.T, kinds []transport, config Config, test func(*testing.T, connector)) {
	t.Parallel()
	for _, kind := range kinds {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			config := config
			security, client := testTLS()
			config.TLSAddr, config.TLS, config.UnixSocket = "127.0.0.1:0", security, testenv.SocketPath(t)
			dial := dialer(t, start(t, config), kind, client)
			test(t, func() caller {
				conn, err := dial()
				if err != nil {
					t.Fatal(err)
				}
				t.Cleanup(func() { conn.Close() })
				return caller{harness.NewClient(conn), t}
			})
		})
	}
}

func (p caller) write(text string) {
	p.t.Helper()
	_ = p.SetWriteDeadline(time.Now().Add(harness.Patience))
	if _, err := p.Write([]byte(text)); err != nil {
		p.t.Fatal(err)
	}
}

// expect reads a reply for each of some beginnings, and returns the last.
func (p caller) expect(beginnings ...string) (reply harness.Reply) {
	p.t.Helper()
	for _, want := range beginnings {
		var err error
		if reply, err = p.Receive(); err != nil || !strings.HasPrefix(string(reply), want) {
			p.t.Fatalf("got %.200q, %v; want %.200q", reply, err, want)
		}
	}
	return reply
}

// ask sends an inline request, and checks how its reply begins.
func (p caller) ask(request, beginning string) harness.Reply {
	p.t.Helper()
	p.write(request + "\r\n")
	return p.expect(beginning)
}

func (p caller) expectEnd() {
	p.t.Helper()
	if reply, err := p.Receive(); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		p.t.Fatalf("got %.200q, %v; want the end of the connection", reply, err)
	}
}

func (p caller) closeWrite() {
	p.t.Helper()
	if err := p.Conn.(interface{ CloseWrite() error }).CloseWrite(); err != nil {
		p.t.Fatal(err)
	}
}

func encode(args ...string) string { return string(harness.AppendCommand(nil, args...)) }
