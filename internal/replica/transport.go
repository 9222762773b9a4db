package replica

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/bloomd-io/bloomd/internal/replica/consensus"
)

// maxQueued is how many messages may wait for one connection. The library's flow control bounds their bytes.
const maxQueued = 1024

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
	ctx              context.Context
	cancel           context.CancelFunc

	mu     sync.Mutex    // guards the rest
	direct *deadlineConn // the connection for control, while it is open
	buffer []byte

	lastAppend atomic.Pointer[sentAppend] // nil once the node has answered any, or the connection has ended
}

// A sentAppend is a message of entries, by its term and the index before them.
type sentAppend struct {
	term, index uint64
	at          time.Time
}

// isRepeat reports whether a message's entries are still on their way. Until a member has answered a probe,
// the library sends it again for each heartbeat, which would fill a slow link and the leader's memory with copies.
func (to *remote) isRepeat(m *pb.Message, timeout time.Duration) bool {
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

// writeDirectly sends a small message without waking a goroutine, since that takes as long as the write itself.
// It blocks only if the peer has stopped reading, for two ticks at most, and then closes the connection.
// It reports false if there is no connection.
func (to *remote) writeDirectly(m *pb.Message) bool {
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

func (to *remote) setDirect(conn *deadlineConn) {
	to.mu.Lock()
	defer to.mu.Unlock()
	to.direct = conn
}

// Send implements [consensus.Host].
func (h raftHost) Send(m *pb.Message) {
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
		if queue = to.entries; to.isRepeat(m, h.config.ElectionTimeout) {
			return
		}
	} else if to.writeDirectly(m) {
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
	if to != nil && to.member.Address == member.Address && to.ctx.Err() == nil {
		return to
	}
	if delete(t.peers, id); to != nil {
		to.cancel()
	}
	if !known || n.ctx.Err() != nil {
		return nil
	}
	to = &remote{member: member, entries: make(chan *pb.Message, maxQueued), control: make(chan *pb.Message, maxQueued)}
	to.ctx, to.cancel = context.WithCancel(n.ctx)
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
			to.cancel()
			delete(t.peers, id)
		}
	}
}

// disconnect is reset for the node at an address.
func (t *transport) disconnect(address string) {
	t.reset(func(m consensus.Member) bool { return m.Address == address })
}

// deliver sends a queue's messages, and dials again after each failure.
func (t *transport) deliver(to *remote, queue <-chan *pb.Message) {
	n, id := t.node, to.member.ID.Raft()
	for {
		var first *pb.Message
		select {
		case <-to.ctx.Done():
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
	ctx, end := context.WithCancel(to.ctx)
	defer end()
	context.AfterFunc(ctx, func() { conn.Close() })
	// The peer sends nothing, so this read only detects the end of the connection.
	// Without it, the first message after the peer's restart would be lost.
	go func() {
		_, _ = conn.Read(make([]byte, 1))
		end()
	}()
	send := to.writeDirectly
	if queue == to.control {
		to.setDirect(&deadlineConn{Conn: conn, timeout: t.node.tick})
		defer to.setDirect(nil)
	} else {
		out, buffer := deadlineConn{Conn: conn}, []byte(nil)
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
		case <-ctx.Done():
			return
		case m = <-queue:
		}
	}
}

func (n *Node) serveRaft(conn net.Conn) {
	r, err := n.readHello(conn)
	<-n.oldCopyChecked
	for err == nil && n.ctx.Err() == nil && r.to == n.raft() {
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
