package replica

import (
	"errors"
	"net"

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

var errReplaced = errors.New("another node is at this address now")

// dial connects to a service that only this group's members may use.
func (n *Node) dial(service peer.Service, member consensus.Member) (net.Conn, error) {
	return n.port.Dial(member.Address, peer.Request{Service: service, Node: string(member.ID), Group: n.groupID()})
}

// admit returns the handler of a peer's request, or the reason to refuse it.
func (n *Node) admit(request peer.Request) (peer.Handler, error) {
	switch request.Service {
	case serviceControl:
		return func(conn net.Conn) { serveRPC(conn, "Control", control{n}) }, nil
	case serviceShard:
		return func(conn net.Conn) { serveRPC(conn, "Shard", shardService{n.cluster}) }, nil
	}
	// A node takes only what is meant for its id, so one that has lost its directory is never mistaken for the member that it was.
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
