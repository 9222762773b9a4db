package replica

import (
	"context"
	"errors"
	"net"
	"net/rpc"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/bloomd-io/bloomd/internal/route"
)

// A link is the way to one RPC service of another node. It dials when it has no line.
type link struct {
	life    context.Context // its lines end with it
	dial    func() (net.Conn, error)
	dialing singleflight.Group
	current atomic.Pointer[line]
}

// A line is one connection, which carries many calls at once.
type line struct {
	link   *link
	place  route.Place
	conn   net.Conn
	client *rpc.Client
	forget func() bool
}

var places atomic.Uint64

func newLink(life context.Context, dial func() (net.Conn, error)) *link {
	return &link{life: life, dial: dial}
}

func (l *link) connect() (*line, error) {
	if current := l.current.Load(); current != nil {
		return current, nil
	}
	dialed := l.dialing.DoChan("", func() (any, error) {
		if current := l.current.Load(); current != nil {
			return current, nil
		}
		conn, err := l.dial()
		if err != nil {
			return nil, err
		}
		fresh := &line{link: l, place: route.Place(places.Add(1)), conn: conn, client: rpc.NewClient(conn)}
		fresh.forget = context.AfterFunc(l.life, func() { conn.Close() })
		l.current.Store(fresh)
		return fresh, nil
	})
	select {
	case result := <-dialed:
		current, _ := result.Val.(*line)
		return current, result.Err
	case <-l.life.Done():
		return nil, l.life.Err()
	}
}

// call makes a call that does no harm if it is made twice.
func (l *link) call(timeout time.Duration, method string, request, reply any) error {
	for retried := false; ; retried = true {
		current, err := l.connect()
		if err == nil {
			err = current.call(timeout, method, request, reply)
		}
		if retried || !errors.Is(err, rpc.ErrShutdown) {
			return err
		}
	}
}

// cut fails the calls under way.
func (l *link) cut() {
	if current := l.current.Load(); current != nil {
		current.cut()
	}
}

// call returns rpc.ErrShutdown only if the request was not sent. That holds
// as long as the connection is closed, and never the rpc.Client.
func (l *line) call(timeout time.Duration, method string, request, reply any) error {
	defer time.AfterFunc(timeout, l.cut).Stop()
	err := l.client.Call(method, request, reply)
	if _, answered := errors.AsType[rpc.ServerError](err); err != nil && !answered {
		l.cut()
	}
	return err
}

func (l *line) cut() {
	l.link.current.CompareAndSwap(l, nil)
	l.forget()
	l.conn.Close()
}

// serveRPC returns when the connection has ended and all of its calls have returned.
func serveRPC(conn net.Conn, name string, service any) {
	server := rpc.NewServer()
	if server.RegisterName(name, service) == nil {
		server.ServeConn(conn)
	}
}
