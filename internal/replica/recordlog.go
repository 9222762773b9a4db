package replica

import (
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/route"
)

// recordLog is the keyspace's log in a group. Writes claim room on this node's disk as on a single node.
type recordLog struct {
	keyspace.Log
	n *Node
}

func (n *Node) newRecordLog() (l recordLog) {
	l.Log, l.n = n.store.Log(func() error { return l.Writable(keyspace.Keep) }), n
	return l
}

func (l recordLog) Claim(c keyspace.Claim) error {
	if err := l.admit(c.Purpose, c.Bytes); err != nil {
		return err
	}
	l.n.awaitBacklog(maxBacklog)
	return l.Log.Claim(c)
}

func (l recordLog) ClaimNow(c keyspace.Claim) error {
	if err := l.n.room.Load().check(c.Purpose, c.Bytes); err != nil {
		return err
	}
	return l.Log.ClaimNow(c)
}

func (l recordLog) Room(bytes int64) error {
	if err := l.n.room.Load().check(keyspace.Keep, bytes/2); err != nil {
		return err
	}
	return l.Log.Room(bytes)
}

func (l recordLog) Tail() keyspace.Position { return l.n.raft().Tail() }

func (l recordLog) Append(record []byte) keyspace.Position { return l.n.raft().Append(record) }

func (l recordLog) Writable(purpose keyspace.Purpose) error { return l.admit(purpose, 0) }

func (l recordLog) admit(purpose keyspace.Purpose, bytes int64) error {
	if !l.n.raft().Leadership().Active() || l.n.ctx.Err() != nil {
		return route.ErrUnavailable
	}
	return l.n.room.Load().check(purpose, bytes)
}

// Wait sends the records on their way, and promises nothing: a later leader may give
// their numbers to others, so only [Client.Confirm], which knows the leadership, can say that they are committed.
func (l recordLog) Wait(keyspace.Position) error {
	if l.n.raft().Leadership() != nil {
		l.n.proposals.due.Wake()
		l.n.awaitBacklog(0)
	}
	return nil
}
