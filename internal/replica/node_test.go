package replica

import (
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/replica/consensus"
	"github.com/bloomd-io/bloomd/internal/route"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// addition is work that only a leader does.
type addition struct {
	session *keyspace.Session
	err     error
}

func (a *addition) Run() {
	_, a.err = a.session.Add([]byte("f"), [][]byte{[]byte(newID())}, []bool{false}, keyspace.WithDefaults)
}

func (a *addition) Encode(route.Place) []byte { return nil }
func (*addition) Memory() int64               { return 0 }

func TestANodeStopsWhenItsLogCannotBeSynced(t *testing.T) {
	var failing atomic.Bool
	fs := errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileSyncData && strings.HasSuffix(op.Path, ".log") && failing.Swap(false) {
			return errorfs.ErrInjected
		}
		return nil
	}))
	address, keys := harness.Loopback(harness.Port(t)), keyspace.New(keyspace.Options{Stored: true, LogDefaults: true})
	n, err := Open(Config{
		Dir: t.TempDir(), Address: address, Peers: []string{address}, ClientAddr: address,
		ElectionTimeout: minElectionTimeout, Logger: slog.New(slog.DiscardHandler), fs: fs,
	}, keys)
	if err != nil {
		t.Fatal(err)
	}
	n.Start(nil)
	client, work := n.NewClient(), &addition{session: keys.NewSession()}
	add := func() error {
		if _, err := client.Do(route.Write, work); err != nil {
			return err
		} else if !client.Confirm() {
			return route.ErrUncertain
		}
		return work.err
	}
	harness.Eventually(t, add)

	failing.Store(true) // once: the next sync reports success, as Linux's does
	if add() == nil {
		t.Error("the add was acknowledged")
	}
	<-n.Done()
	if err := n.Close(true); err == nil || !strings.Contains(err.Error(), "writing the group's log") {
		t.Errorf("the node stopped with %v", err)
	}
}

func TestAProbeIsQueuedOnceWhileItIsOnItsWay(t *testing.T) {
	n := &Node{config: Config{ElectionTimeout: time.Hour}}
	member := consensus.Member{ID: "02", Address: "member:1"}
	to := &remote{member: member, ctx: t.Context(), entries: make(chan *pb.Message, maxQueued)}
	n.transport = transport{node: n, peers: map[uint64]*remote{2: to}, announced: map[uint64]consensus.Member{2: member}}
	for _, index := range []uint64{7, 7, 7, 8, 8, 7, 0, 7} {
		if index == 0 {
			n.transport.answered(2)
			continue
		}
		raftHost{n}.Send(&pb.Message{Type: pb.MsgApp.Enum(), To: new(uint64(2)), Index: &index, Entries: []*pb.Entry{{}}})
	}
	if len(to.entries) != 4 {
		t.Errorf("%d messages are queued", len(to.entries))
	}
}
