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

// A link calls one RPC service of another node. It dials whenever it has no connection.
type link struct {
	ctx     context.Context // its connections end with it
	dial    func() (net.Conn, error)
	dialing singleflight.Group
	current atomic.Pointer[rpcConn]
}

// An rpcConn is one connection, which carries many calls at once.
type rpcConn struct {
	link      *link
	place     route.Place
	conn      net.Conn
	client    *rpc.Client
	stopWatch func() bool // of link.ctx
}

// places numbers the connections, since each has its own forwarded sessions.
var places atomic.Uint64

func newLink(ctx context.Context, dial func() (net.Conn, error)) *link {
	return &link{ctx: ctx, dial: dial}
}

func (l *link) connect() (*rpcConn, error) {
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
		fresh := &rpcConn{link: l, place: route.Place(places.Add(1)), conn: conn, client: rpc.NewClient(conn)}
		fresh.stopWatch = context.AfterFunc(l.ctx, func() { conn.Close() })
		l.current.Store(fresh)
		return fresh, nil
	})
	select {
	case result := <-dialed:
		current, _ := result.Val.(*rpcConn)
		return current, result.Err
	case <-l.ctx.Done():
		return nil, l.ctx.Err()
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
func (l *rpcConn) call(timeout time.Duration, method string, request, reply any) error {
	defer time.AfterFunc(timeout, l.cut).Stop()
	err := l.client.Call(method, request, reply)
	if _, answered := errors.AsType[rpc.ServerError](err); err != nil && !answered {
		l.cut()
	}
	return err
}

func (l *rpcConn) cut() {
	l.link.current.CompareAndSwap(l, nil)
	l.stopWatch()
	l.conn.Close()
}

// serveRPC returns when the connection has ended and all of its calls have returned.
func serveRPC(conn net.Conn, name string, service any) {
	server := rpc.NewServer()
	if server.RegisterName(name, service) == nil {
		server.ServeConn(conn)
	}
}
