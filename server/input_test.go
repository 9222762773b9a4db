package server

import (
	"crypto/tls"
	"net"
	"testing"

	"github.com/bloomd-io/bloomd/commands"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/session"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// A probe stops in SAVE, and then reports what its connection says of further input.
type probe struct {
	session.Storage
	conn    *conn
	reached chan<- struct{}
	proceed <-chan struct{}
	more    chan<- bool
}

func (p probe) Save() error {
	p.reached <- struct{}{}
	<-p.proceed
	p.more <- p.conn.moreInput()
	return nil
}

// probed returns a client whose connection runs its requests through a probe.
func probed(t *testing.T, kind transport, p probe) caller {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	near, err := net.Dial("tcp", l.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	far, err := l.Accept()
	if err != nil {
		t.Fatal(err)
	}
	var security *tls.Config
	switch kind {
	case secureTCP:
		var client *tls.Config
		security, client = testTLS()
		near = tls.Client(near, client)
	case "portable":
		far = disguised{far}
	}
	s := start(t, Config{})
	t.Cleanup(func() { near.Close() })
	p.conn = s.newConn(far, security)
	s.engine = session.NewEngine(session.Options{
		Table:    commands.Table,
		Keyspace: keyspace.New(keyspace.Options{}), MaxClients: 1, Storage: p,
	})
	go p.conn.run()
	return caller{harness.NewClient(near), t}
}

func TestAConnectionKnowsWhetherMoreInputHasArrived(t *testing.T) {
	for _, kind := range []transport{plainTCP, secureTCP, "portable"} {
		reached, proceed, more := make(chan struct{}), make(chan struct{}), make(chan bool, 1)
		client := probed(t, kind, probe{reached: reached, proceed: proceed, more: more})
		client.ask("PING", "+PONG")
		for _, c := range []struct{ with, during, after string }{
			{after: "PING\r\n"},
			{with: "PI", after: "NG\r\n"},
			{during: "PING\r\n"},
			{during: "P", after: "ING\r\n"},
		} {
			client.write("SAVE\r\n" + c.with)
			<-reached
			client.write(c.during)
			proceed <- struct{}{}
			if got := <-more; got != (c.with+c.during != "") {
				t.Errorf("%s, %+v: got %t", kind, c, got)
			}
			client.write(c.after)
			client.expect("+OK", "+PONG")
		}
	}
}
