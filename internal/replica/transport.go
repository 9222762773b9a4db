package replica

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/bloomd-io/bloomd/internal/replica/peer"
)

// The services of the peer port.
const (
	serviceRaft    peer.Service = "raft"
	serviceTerm    peer.Service = "term"    // see proof.go
	serviceLeader  peer.Service = "leader"  // see forward.go
	serviceControl peer.Service = "control" // see roster.go and members.go
)

const (
	pooledConns = 3 // for entries, head starts and heartbeats
	// messageTimeout bounds a Raft message, and each megabyte of a snapshot.
	messageTimeout = 10 * time.Second
)

// A member's Raft address is id@host:port, and a node takes only what is meant for
// its id. So one that has lost its directory is never mistaken for its former self.
func addressOf(id raft.ServerID, host string) raft.ServerAddress {
	return raft.ServerAddress(string(id) + "@" + host)
}

func hostOf(address raft.ServerAddress) string {
	_, host, _ := strings.Cut(string(address), "@")
	return host
}

func (n *Node) dial(service peer.Service, address raft.ServerAddress) (net.Conn, error) {
	id, host, _ := strings.Cut(string(address), "@")
	return n.port.Dial(host, peer.Request{Service: service, Node: id, Group: n.groupID()})
}

func (n *Node) admit(request peer.Request) (peer.Handler, error) {
	if request.Service == serviceControl {
		return func(conn net.Conn) { serveRPC(conn, "Control", control{n}) }, nil
	}
	if request.Node != string(n.id) {
		return nil, errors.New("another node is at this address now")
	}
	if err := n.adopt(request.Group); err != nil {
		return nil, err
	}
	switch request.Service {
	case serviceRaft:
		return n.streams.serve, nil
	case serviceTerm:
		return n.serveTerm, nil
	case serviceLeader:
		return n.serveLeader, nil
	}
	return nil, errors.New("unknown service")
}

// streams is Raft's share of the peer port.
type streams struct {
	node     *Node
	accepted chan net.Conn
}

func (s streams) serve(conn net.Conn) {
	ended, end := context.WithCancel(s.node.life)
	defer end()
	select {
	case s.accepted <- &inbound{Conn: conn, end: end, patience: s.node.patience}:
		<-ended.Done()
	case <-ended.Done():
	}
}

func (s streams) Accept() (net.Conn, error) {
	select {
	case conn := <-s.accepted:
		return conn, nil
	case <-s.node.life.Done():
		return nil, net.ErrClosed
	}
}

func (s streams) Dial(address raft.ServerAddress, _ time.Duration) (net.Conn, error) {
	conn, err := s.node.dial(serviceRaft, address)
	return outbound{conn}, err
}

func (s streams) Close() error    { return nil }
func (s streams) Addr() net.Addr  { return s }
func (s streams) Network() string { return "tcp" }
func (s streams) String() string  { return string(addressOf(s.node.id, s.node.config.Address)) }

// inbound ends a request that stops halfway. Raft reads a snapshot in its main
// loop, so a leader that froze while sending one would keep this node from voting.
type inbound struct {
	net.Conn
	end      func()
	patience time.Duration
	midway   bool // something has been read since the last response
}

func (c *inbound) Read(buffer []byte) (int, error) {
	var deadline time.Time
	if c.midway {
		deadline = time.Now().Add(c.patience)
	}
	c.midway = true
	if err := c.SetReadDeadline(deadline); err != nil {
		return 0, err
	}
	n, err := c.Conn.Read(buffer)
	if err != nil {
		c.end() // or Raft would wait as long again, to discard the rest
	}
	return n, err
}

func (c *inbound) Write(data []byte) (int, error) {
	c.midway = false
	return c.Conn.Write(data)
}

func (c *inbound) Close() error {
	c.end()
	return nil
}

// outbound gives up on a node that has stopped reading, however large the snapshot is.
type outbound struct{ net.Conn }

func (c outbound) Write(data []byte) (int, error) {
	if err := c.SetWriteDeadline(time.Now().Add(messageTimeout)); err != nil {
		return 0, err
	}
	return c.Conn.Write(data)
}

// transport repeats messages, which is safe in Raft, where the library would wait for too long.
type transport struct {
	*raft.NetworkTransport
	node  *Node
	early *headStarts
}

func newTransport(n *Node, logger hclog.Logger) transport {
	network := raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: n.streams, Logger: logger, MaxPool: pooledConns, Timeout: messageTimeout, MsgpackUseNewTimeFormat: true,
		MaxRPCsInFlight: 1, // like entries; inbound depends on it
	})
	network.TimeoutScale = 1 << 20
	return transport{network, n, new(headStarts)}
}

// SetHeartbeatHandler leaves heartbeats to Raft's main loop. Handled beside it, one can raise the term of a
// candidate, which then counts its old votes and leads in the new term as well (hashicorp/raft#695).
func (transport) SetHeartbeatHandler(func(raft.RPC)) {}

// AppendEntries keeps trying a member that is down or cannot write. Raft would back off for up to ten
// seconds, in which the member, though back, could not make up a majority. And it would take a full
// disk for a log that differs, and go back entry by entry until it sent a snapshot.
func (t transport) AppendEntries(id raft.ServerID, target raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	isHeartbeat := request.PrevLogEntry == 0 && len(request.Entries) == 0
	for {
		err := t.send(id, target, request, response)
		if isHeartbeat {
			return err
		}
		if r := t.node.machine.reign.Load(); err == nil && response.Success && r != nil && r.term == request.Term {
			r.match(id, request.PrevLogEntry+uint64(len(request.Entries)))
		}
		answered := err == nil && (response.Success || response.NoRetryBackoff || response.Term > request.Term)
		if answered || !t.pause(target, request.Term) {
			return err
		}
	}
}

// pause waits a moment, and reports whether this node still leads the target in that term.
func (t transport) pause(target raft.ServerAddress, term uint64) bool {
	select {
	case <-t.node.life.Done():
		return false
	case <-time.After(t.node.tick / 2):
	}
	consensus := t.node.raft.Load()
	isMember := slices.ContainsFunc(t.node.servers(), func(s raft.Server) bool { return s.Address == target })
	return isMember && consensus.State() == raft.Leader && consensus.CurrentTerm() == term
}

func (t transport) RequestVote(id raft.ServerID, target raft.ServerAddress, request *raft.RequestVoteRequest, response *raft.RequestVoteResponse) error {
	return pastStaleConns(func() error { return t.NetworkTransport.RequestVote(id, target, request, response) })
}

func (t transport) RequestPreVote(id raft.ServerID, target raft.ServerAddress, request *raft.RequestPreVoteRequest, response *raft.RequestPreVoteResponse) error {
	return pastStaleConns(func() error { return t.NetworkTransport.RequestPreVote(id, target, request, response) })
}

// TimeoutNow does not wait long for an heir that has frozen: Raft takes no entries meanwhile.
func (t transport) TimeoutNow(id raft.ServerID, target raft.ServerAddress, request *raft.TimeoutNowRequest, _ *raft.TimeoutNowResponse) error {
	sent := make(chan error, 1)
	go func() { sent <- t.NetworkTransport.TimeoutNow(id, target, request, new(raft.TimeoutNowResponse)) }()
	select {
	case err := <-sent:
		return err
	case <-time.After(t.node.config.ElectionTimeout):
		return errSilent
	}
}

// pastStaleConns uses up the pooled connections to a node that has restarted. Each would cost an election.
func pastStaleConns(send func() error) error {
	err := send()
	for retries := 0; err != nil && retries < pooledConns; retries++ {
		err = send()
	}
	return err
}
