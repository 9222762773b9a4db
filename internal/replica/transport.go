package replica

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/bloomd-io/bloomd/internal/replica/consensus"
	"github.com/bloomd-io/bloomd/internal/replica/peer"
)

// The services of the peer port.
const (
	serviceRaft     peer.Service = "raft"     // a hello, and then the library's messages, one way
	serviceSnapshot peer.Service = "snapshot" // see snapshots.go
	serviceLeader   peer.Service = "leader"   // see forward.go
	serviceControl  peer.Service = "control"  // see roster.go and members.go
	serviceShard    peer.Service = "shard"    // see shards.go
)

const (
	// maxFrame is more than a message of entries takes, as one from format 1 too.
	maxFrame = 4 << 20
	// maxQueued is how many messages wait for one connection. The library keeps the bytes among them in bounds.
	maxQueued = 1024
	// A connection is given up when a piece of pieceBytes takes this long, however large the whole is.
	pieceTimeout = 10 * time.Second
	pieceBytes   = 256 << 10
)

var errReplaced = errors.New("another node is at this address now")

// A hello opens a connection that carries messages.
type hello struct {
	From consensus.Member
	To   consensus.ID
	// Seen is the most that the receiver has reported as durable. It is checked before any message, such as one that asks for a vote.
	Seen consensus.Point
}

// The transport carries the library's messages. It drops what it cannot send, and the library sends that again.
type transport struct {
	node *Node

	mu    sync.Mutex // guards the rest
	peers map[uint64]*remote
	// announced says where nodes have written or reported from. A new node knows no members yet, and a member may have moved.
	announced map[uint64]consensus.Member
}

// A remote is the two connections to a node. Entries have their own, so that heartbeats and votes never queue behind them.
type remote struct {
	member           consensus.Member
	entries, control chan *pb.Message
	life             context.Context
	forget           context.CancelFunc

	mu     sync.Mutex // guards the rest
	direct *patient   // the connection for control, while it is open
	buffer []byte

	lastAppend atomic.Pointer[sentAppend] // nil once the node has answered any, or the connection has ended
}

// A sentAppend is a message of entries, by its term and the index before them.
type sentAppend struct {
	term, index uint64
	at          time.Time
}

// repeats reports whether a message's entries are still on their way. Until a member has answered a probe,
// the library sends it again for each heartbeat, which would fill a slow link and the leader's memory with copies.
func (to *remote) repeats(m *pb.Message, timeout time.Duration) bool {
	if len(m.GetEntries()) == 0 {
		return false
	}
	last := to.lastAppend.Load()
	if last != nil && last.term == m.GetTerm() && last.index == m.GetIndex() && (len(to.entries) > 0 || time.Since(last.at) < timeout) {
		return true
	}
	to.lastAppend.Store(&sentAppend{m.GetTerm(), m.GetIndex(), time.Now()})
	return false
}

// writeNow sends a small message without waking a goroutine, which takes as long as the sending.
// The write waits only if the peer has stopped reading, and then briefly and once.
func (to *remote) writeNow(m *pb.Message) bool {
	to.mu.Lock()
	defer to.mu.Unlock()
	if to.direct == nil {
		return false
	}
	to.buffer = appendMessage(to.buffer[:0], m)
	if _, err := to.direct.Write(to.buffer); err != nil {
		to.direct.Close()
		to.direct = nil
	}
	return true
}

// answered notes a node's answer to entries, after which the same may have to be sent again.
func (t *transport) answered(id uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if to := t.peers[id]; to != nil {
		to.lastAppend.Store(nil)
	}
}

func (to *remote) setDirect(conn *patient) {
	to.mu.Lock()
	defer to.mu.Unlock()
	to.direct = conn
}

// Send implements [consensus.Host].
func (h host) Send(m *pb.Message) {
	to := h.transport.remote(m.GetTo())
	if m.GetType() == pb.MsgSnap {
		h.running.Go(func() { h.sendSnapshot(to, m) })
		return
	}
	if to == nil {
		return
	}
	queue := to.control
	if m.GetType() == pb.MsgApp {
		if queue = to.entries; to.repeats(m, h.config.ElectionTimeout) {
			return
		}
	} else if to.writeNow(m) {
		return
	}
	select {
	case queue <- m:
	default:
	}
}

func (t *transport) announce(member consensus.Member) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.announced[member.ID.Raft()] = member
}

func (t *transport) locate(id uint64) (consensus.Member, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if member, known := t.announced[id]; known {
		return member, true
	}
	return t.node.members().Find(id)
}

// remote returns nil for a node whose address is unknown.
func (t *transport) remote(id uint64) *remote {
	n := t.node
	member, known := t.locate(id)
	t.mu.Lock()
	defer t.mu.Unlock()
	to := t.peers[id]
	if to != nil && to.member.Address == member.Address && to.life.Err() == nil {
		return to
	}
	if delete(t.peers, id); to != nil {
		to.forget()
	}
	if !known || n.life.Err() != nil {
		return nil
	}
	to = &remote{member: member, entries: make(chan *pb.Message, maxQueued), control: make(chan *pb.Message, maxQueued)}
	to.life, to.forget = context.WithCancel(n.life)
	t.peers[id] = to
	n.running.Go(func() { t.deliver(to, to.entries) })
	n.running.Go(func() { t.deliver(to, to.control) })
	return to
}

// reset ends the connections to the nodes for which drop is true. The next message makes new ones.
func (t *transport) reset(drop func(consensus.Member) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, to := range t.peers {
		if drop(to.member) {
			to.forget()
			delete(t.peers, id)
		}
	}
}

func (t *transport) deliver(to *remote, queue <-chan *pb.Message) {
	n, id := t.node, to.member.ID.Raft()
	for {
		var first *pb.Message
		select {
		case <-to.life.Done():
			return
		case first = <-queue:
		}
		conn, err := n.open(serviceRaft, to)
		if err == nil {
			t.stream(to, conn, first, queue)
		} else {
			t.mu.Lock()
			if t.announced[id].Address == to.member.Address {
				delete(t.announced, id)
			}
			t.mu.Unlock()
			time.Sleep(n.tick / 2)
		}
		for len(queue) > 0 { // they are out of date by now
			<-queue
		}
		to.lastAppend.Store(nil)
		n.raft().ReportUnreachable(id)
	}
}

// stream writes messages until that fails, and closes the connection.
func (t *transport) stream(to *remote, conn net.Conn, m *pb.Message, queue <-chan *pb.Message) {
	life, end := context.WithCancel(to.life)
	defer end()
	context.AfterFunc(life, func() { conn.Close() })
	// Nothing comes back but the end. Unless that is noticed, the first message after the peer's restart is lost.
	go func() {
		_, _ = conn.Read(make([]byte, 1))
		end()
	}()
	send := to.writeNow
	if queue == to.control {
		to.setDirect(&patient{Conn: conn, timeout: t.node.tick})
		defer to.setDirect(nil)
	} else {
		out, buffer := patient{Conn: conn}, []byte(nil)
		send = func(m *pb.Message) bool {
			if buffer = appendMessage(buffer, m); len(queue) > 0 && len(buffer) < pieceBytes {
				return true
			}
			_, err := out.Write(buffer)
			buffer = buffer[:0]
			return err == nil
		}
	}
	for send(m) {
		select {
		case <-life.Done():
			return
		case m = <-queue:
		}
	}
}

func (n *Node) dial(service peer.Service, member consensus.Member) (net.Conn, error) {
	return n.port.Dial(member.Address, peer.Request{Service: service, Node: string(member.ID), Group: n.groupID()})
}

// open dials a service that begins with a hello.
func (n *Node) open(service peer.Service, to *remote) (net.Conn, error) {
	conn, err := n.dial(service, to.member)
	if err != nil {
		return nil, err
	}
	text, _ := json.Marshal(hello{consensus.Member{ID: n.id(), Address: n.config.Address}, to.member.ID, n.roster.seen(to.member.ID)}) // of strings and numbers alone
	if _, err := (&patient{Conn: conn}).Write(append(binary.LittleEndian.AppendUint32(nil, uint32(len(text))), text...)); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// A frame is a length (u32, little-endian) and that many bytes.
func appendMessage(buffer []byte, m *pb.Message) []byte {
	start := len(buffer)
	buffer, _ = proto.MarshalOptions{}.MarshalAppend(append(buffer, 0, 0, 0, 0), m) // it has no field that can be invalid
	binary.LittleEndian.PutUint32(buffer[start:], uint32(len(buffer)-start-4))
	return buffer
}

// A frameReader reads what one node sends on a connection.
type frameReader struct {
	*bufio.Reader
	from   uint64
	to     *consensus.Replica
	buffer []byte
}

func (r *frameReader) frame() ([]byte, error) {
	head, err := r.Peek(4)
	if err != nil {
		return nil, err
	}
	size := int(binary.LittleEndian.Uint32(head))
	if size > maxFrame {
		return nil, errors.New("the frame is too large")
	}
	r.buffer = slices.Grow(r.buffer[:0], 4+size)[:4+size]
	_, err = io.ReadFull(r, r.buffer)
	return r.buffer[4:], err
}

func (r *frameReader) message() (*pb.Message, error) {
	frame, err := r.frame()
	if err != nil {
		return nil, err
	}
	m := new(pb.Message)
	if err = proto.Unmarshal(frame, m); err == nil && (m.GetFrom() != r.from || m.GetTo() != r.to.ID.Raft()) {
		err = errors.New("the message is not from this peer to this node")
	}
	return m, err
}

// greet reads a hello.
func (n *Node) greet(conn io.Reader) (*frameReader, error) {
	r := &frameReader{Reader: bufio.NewReaderSize(conn, 64<<10), to: n.raft()}
	frame, err := r.frame()
	var h hello
	if err == nil {
		err = errors.Join(json.Unmarshal(frame, &h), checkAddress(h.From.Address))
	}
	if r.from = h.From.ID.Raft(); err != nil || r.from == 0 || r.from == r.to.ID.Raft() {
		return nil, errors.New("the hello is malformed")
	}
	if h.To != r.to.ID {
		return nil, errReplaced
	}
	if err := r.to.CheckSeen(h.Seen); err != nil {
		n.fail(err)
		return nil, err
	}
	n.transport.announce(h.From)
	return r, nil
}

func (n *Node) serveRaft(conn net.Conn) {
	r, err := n.greet(conn)
	<-n.vetted
	for err == nil && n.life.Err() == nil && r.to == n.raft() {
		var m *pb.Message
		if m, err = r.message(); err != nil || m.GetType() == pb.MsgSnap {
			return
		}
		if m.GetType() == pb.MsgAppResp {
			n.transport.answered(r.from)
		}
		if _, err = r.to.Step(m); err != nil {
			n.fail(err)
		}
	}
}

func (n *Node) admit(request peer.Request) (peer.Handler, error) {
	if request.Service == serviceControl {
		return func(conn net.Conn) { serveRPC(conn, "Control", control{n}) }, nil
	}
	if request.Service == serviceShard {
		return func(conn net.Conn) { serveRPC(conn, "Shard", shardService{n.cluster}) }, nil
	}
	// A node takes only what is meant for its id, so one that has lost its directory is never mistaken for its former self.
	if request.Node != string(n.id()) {
		return nil, errReplaced
	}
	if err := n.adopt(request.Group); err != nil {
		return nil, err
	}
	n.addressed.Store(true)
	switch request.Service {
	case serviceRaft:
		return n.serveRaft, nil
	case serviceSnapshot:
		return n.serveSnapshot, nil
	case serviceLeader:
		return n.serveLeader, nil
	}
	return nil, errors.New("unknown service")
}

// patient waits for a slow peer, and not for one that has stopped.
type patient struct {
	net.Conn
	timeout  time.Duration // pieceTimeout if 0
	deadline time.Time
}

// extend allows between one and two timeouts, which spares most calls a new deadline.
func (c *patient) extend(set func(time.Time) error) error {
	timeout, now := cmp.Or(c.timeout, pieceTimeout), time.Now()
	if c.deadline.Sub(now) >= timeout {
		return nil
	}
	c.deadline = now.Add(2 * timeout)
	return set(c.deadline)
}

func (c *patient) Write(data []byte) (written int, err error) {
	for written < len(data) {
		if err := c.extend(c.SetWriteDeadline); err != nil {
			return written, err
		}
		n, err := c.Conn.Write(data[written:min(written+pieceBytes, len(data))])
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

func (c *patient) Read(buffer []byte) (int, error) {
	if err := c.extend(c.SetReadDeadline); err != nil {
		return 0, err
	}
	return c.Conn.Read(buffer)
}
