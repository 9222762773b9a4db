package replica

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/bloomd-io/bloomd/internal/replica/consensus"
	"github.com/bloomd-io/bloomd/persist"
)

// A snapshot has a connection of its own: a hello, the frame of its MsgSnap, and the store's export.
// The receiver answers with one byte once it is done with it.

var errNotNeeded = errors.New("this node has no need of the snapshot")

func (n *Node) sendSnapshot(to *remote, m *pb.Message) {
	status := raft.SnapshotFinish
	if to == nil || n.streamSnapshot(to, m) != nil {
		status = raft.SnapshotFailure
		n.await(nil, n.config.ElectionTimeout, func() bool { return false }) // a pause, or the library would try again at once
	}
	n.raft().ReportSnapshot(m.GetTo(), status)
}

func (n *Node) streamSnapshot(to *remote, m *pb.Message) error {
	export, err := n.store.Export()
	if err != nil {
		return err
	}
	defer export.Close()
	// It may be newer than the one that the library asked for, which serves as well.
	stored, err := parseMeta(export.Meta)
	if err != nil {
		return err
	}
	m.Snapshot = stored.Snapshot()
	conn, err := n.open(serviceSnapshot, to)
	if err != nil {
		return err
	}
	defer conn.Close()
	out := bufio.NewWriterSize(&deadlineConn{Conn: conn}, pieceBytes)
	_, _ = out.Write(appendMessage(nil, m)) // Flush reports it
	if _, err := io.Copy(out, export); err != nil {
		return err
	}
	if err := out.Flush(); err != nil {
		return err
	}
	// There is no deadline, since the receiver may take long to check and load it. If it goes silent, roster.poll ends to.ctx.
	defer context.AfterFunc(to.ctx, func() { conn.Close() })()
	_, err = io.ReadFull(conn, make([]byte, 1))
	return err
}

func (n *Node) serveSnapshot(conn net.Conn) {
	// A leader that freezes while it sends must not keep this node from the next one's snapshot.
	r, err := n.readHello(&deadlineConn{Conn: conn, timeout: n.requestTimeout})
	if err != nil {
		return
	}
	m, err := r.message()
	if err != nil || m.GetType() != pb.MsgSnap || m.GetTerm() < n.raft().Status().Term {
		return
	}
	n.config.Logger.Info("receiving a snapshot from the leader", "index", m.GetSnapshot().GetMetadata().GetIndex())
	n.storage.receiving.Add(1)
	defer n.storage.receiving.Add(-1)
	var taken install
	err = n.store.Import(r, func() (data []byte, position uint64, err error) {
		if taken, err = n.offerSnapshot(r.to, m); err != nil {
			return nil, 0, err
		}
		return meta{Node: n.id(), Group: n.groupID(), Label: *taken.write.Snapshot}.encode(), taken.write.Position, nil
	}, func() error { return taken.write.Installed() })
	if taken.done != nil {
		taken.done <- err
	}
	if errors.Is(err, persist.ErrUnwritable) {
		n.storage.noteShortage()
	}
	if err == nil || errors.Is(err, errNotNeeded) {
		_, _ = conn.Write([]byte{1}) // or the leader sends it again
	} else if n.ctx.Err() == nil {
		n.warnings.Do(func() { n.config.Logger.Warn("the leader's snapshot could not be taken", "error", err) })
	}
}

// offerSnapshot tells the library of a snapshot that has arrived whole, and returns the write that is to install it.
func (n *Node) offerSnapshot(to *consensus.Replica, m *pb.Message) (install, error) {
	wanted, err := to.Step(m)
	if err != nil {
		n.fail(err)
	}
	if !wanted {
		return install{}, errNotNeeded
	}
	select {
	case taken := <-n.storage.installs:
		return taken, nil
	case <-n.ctx.Done():
		return install{}, consensus.ErrNotNow
	}
}
