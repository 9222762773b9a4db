package replica

import (
	"testing"
	"time"

	"github.com/hashicorp/raft"
)

func TestHeartbeatsGoThroughTheMainLoop(t *testing.T) {
	listen := func() *raft.NetworkTransport {
		network, err := raft.NewTCPTransport("127.0.0.1:0", nil, 1, 10*time.Second, t.Output())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { network.Close() })
		return network
	}
	leader, follower := listen(), transport{NetworkTransport: listen()}
	beside := make(chan raft.RPC, 1)
	follower.SetHeartbeatHandler(func(rpc raft.RPC) { beside <- rpc })

	heartbeat := raft.AppendEntriesRequest{RPCHeader: raft.RPCHeader{Addr: []byte(leader.LocalAddr())}, Term: 2}
	sent := make(chan error, 1)
	go func() {
		sent <- leader.AppendEntries("follower", follower.LocalAddr(), &heartbeat, new(raft.AppendEntriesResponse))
	}()
	var rpc raft.RPC
	select {
	case rpc = <-follower.Consumer():
	case rpc = <-beside:
		t.Error("the heartbeat was handled beside the main loop")
	}
	rpc.Respond(&raft.AppendEntriesResponse{Term: 2}, nil)
	if err := <-sent; err != nil {
		t.Fatal(err)
	}
}
