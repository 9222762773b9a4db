package harness

import (
	"bufio"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
)

// A network is a proxy in front of each peer port. It learns who dials from the
// first line of a connection, in which a node gives its own address.
type network struct {
	t       testing.TB
	mu      sync.Mutex
	blocked map[route]chan struct{} // each is closed when its route opens again
}

type route struct{ from, to string }

func newNetwork(t testing.TB) *network {
	n := &network{t: t, blocked: map[route]chan struct{}{}}
	t.Cleanup(n.heal)
	return n
}

func (n *network) block(r route) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.blocked[r] == nil {
		n.blocked[r] = make(chan struct{})
	}
}

func (n *network) heal() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, opened := range n.blocked {
		close(opened)
	}
	clear(n.blocked)
}

func (n *network) pass(r route) {
	n.mu.Lock()
	opened := n.blocked[r]
	n.mu.Unlock()
	if opened != nil {
		<-opened
	}
}

func (n *network) proxy(front, back string) error {
	listener, err := net.Listen("tcp", front)
	if err != nil {
		return err
	}
	n.t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			dialer, err := listener.Accept()
			if err != nil {
				return
			}
			go n.relay(dialer, front, back)
		}
	}()
	return nil
}

func (n *network) relay(dialer net.Conn, front, back string) {
	defer dialer.Close()
	reader := bufio.NewReader(dialer)
	greeting, _ := reader.ReadString('\n')
	fields := strings.Fields(greeting)
	if len(fields) < 2 {
		return
	}
	node, err := net.Dial("tcp", back)
	if err != nil {
		return
	}
	go n.pump(node, io.MultiReader(strings.NewReader(greeting), reader), route{fields[1], front})
	n.pump(dialer, node, route{front, fields[1]})
}

// pump holds back the end of a stream as it does the data.
func (n *network) pump(to net.Conn, from io.Reader, r route) {
	defer to.Close()
	for buffer := make([]byte, 64<<10); ; {
		size, readErr := from.Read(buffer)
		n.pass(r)
		if _, err := to.Write(buffer[:size]); err != nil || readErr != nil {
			return
		}
	}
}
