package harness

import (
	"bufio"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/time/rate"
)

// A network is a proxy in front of each peer port. It learns who dials from the
// first line of a connection, in which a node gives its own address.
type network struct {
	t       testing.TB
	mu      sync.Mutex
	blocked map[route]chan struct{}  // each is closed when its route opens again
	links   map[string]*rate.Limiter // by receiver, for those behind a slow link
}

type route struct{ from, to string }

func newNetwork(t testing.TB) *network {
	n := &network{t: t, blocked: map[route]chan struct{}{}, links: map[string]*rate.Limiter{}}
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

// packetSize is the most that is relayed at a time.
const packetSize = 16 << 10

func (n *network) throttle(to string, bytesPerSecond int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.links[to] = rate.NewLimiter(rate.Limit(bytesPerSecond), packetSize)
}

func (n *network) pass(r route, size int) {
	n.mu.Lock()
	opened, link := n.blocked[r], n.links[r.to]
	n.mu.Unlock()
	if opened != nil {
		<-opened
	}
	if link != nil {
		time.Sleep(link.ReserveN(time.Now(), size).Delay())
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

// pump relays one direction of a connection. A partition delays its close as it does its data.
func (n *network) pump(to net.Conn, from io.Reader, r route) {
	defer to.Close()
	for buffer := make([]byte, packetSize); ; {
		size, readErr := from.Read(buffer)
		n.pass(r, size)
		if _, err := to.Write(buffer[:size]); err != nil || readErr != nil {
			return
		}
	}
}
