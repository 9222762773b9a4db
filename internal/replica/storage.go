package replica

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/notify"
	"github.com/bloomd-io/bloomd/internal/replica/consensus"
	"github.com/bloomd-io/bloomd/internal/route"
	"github.com/bloomd-io/bloomd/persist"
)

// storage does the replica's writes and applies its entries, in a goroutine each, and cuts its snapshots.
type storage struct {
	node            *Node
	room            keyspace.Log // grants the writes their room
	writes, applies notify.Wakeup
	installs        chan install
	writing         sync.Mutex // held to take a write and do it
	snapshotWanted  atomic.Bool
	receiving       atomic.Int32 // snapshots
	exhausted       atomic.Bool  // a write waits for space on the disk, or a snapshot has found none
}

// An install hands a write to whoever has received its snapshot.
type install struct {
	write *consensus.Write
	done  chan error
}

func (s *storage) apply() {
	for n := s.node; ; {
		select {
		case <-n.life.Done():
			return
		case <-s.applies:
			if err := n.raft().Apply(); err != nil {
				n.fail(err)
			}
		}
	}
}

func (s *storage) write() {
	for n := s.node; n.life.Err() == nil; {
		s.writing.Lock()
		w := n.raft().NextWrite()
		if w != nil {
			if err := s.store(w); err != nil {
				// After a failed sync nobody knows what the disk holds, so the node must not vouch for it.
				n.fail(fmt.Errorf("writing the group's log: %w", err))
			}
		}
		if s.writing.Unlock(); w == nil {
			select {
			case <-n.life.Done():
			case <-s.writes:
			}
		}
	}
}

func (s *storage) store(w *consensus.Write) error {
	n := s.node
	if w.Snapshot != nil {
		done := make(chan error, 1)
		select {
		case s.installs <- install{w, done}:
		case <-n.life.Done():
			return nil
		}
		if err := <-done; err != nil {
			return err
		}
	}
	if w.Bytes > 0 {
		claimed, err := s.claim(w)
		if claimed == 0 {
			return err
		}
		defer s.room.Unclaim(claimed)
	}
	if w.Append() {
		if err := n.store.Sync(); err != nil {
			return err
		}
	}
	if w.Entries > 0 || w.Snapshot != nil {
		s.exhausted.Store(false)
	}
	w.Done()
	return nil
}

// claim waits for room in the journal. It returns 0 if the write is not to be done.
//
// The group has accepted these entries, and a deletion may be behind them, so they may take the reserves.
// A follower first waits for its own snapshot, which slows the leader to its pace. A leader's clients
// have done that already, and its snapshot may be waiting for this very write.
func (s *storage) claim(w *consensus.Write) (int64, error) {
	n, log := s.node, s.room
	c := keyspace.Claim{Bytes: int64(w.Bytes) + keyspace.FramingBytes}
	if w.Entries > 0 && s.mayWait() == nil && log.Claim(c) == nil {
		return c.Bytes, nil
	}
	defer s.exhausted.Store(false)
	for c.Purpose = keyspace.Free; ; c.Purpose = keyspace.FreeAll {
		switch {
		case log.ClaimNow(c) == nil:
			return c.Bytes, nil
		case log.Writable(keyspace.FreeAll) != nil:
			return 0, log.Writable(keyspace.FreeAll)
		case n.life.Err() != nil || w.DropIfReplaced():
			return 0, nil
		case c.Purpose == keyspace.FreeAll:
			s.exhausted.Store(true)
			time.Sleep(n.tick)
		}
	}
}

// mayWait fails once this node leads: see claim.
func (s *storage) mayWait() error {
	if s.node.raft().Leadership() != nil {
		return errRetry
	}
	return nil
}

var errUncommitted = errors.New("the keyspace holds changes that no majority has taken")

// Cut implements [persist.Source].
func (s *storage) Cut() (persist.Cut, error) {
	if s.node.groupID() == "" {
		return nil, persist.ErrNoCut
	}
	s.snapshotWanted.Store(false)
	c, err := s.node.raft().Cut()
	if errors.Is(err, consensus.ErrReloaded) {
		return nil, persist.ErrNoCut
	}
	return &cut{node: s.node, cut: c}, err
}

type cut struct {
	node  *Node
	cut   *consensus.Cut
	label consensus.Label
}

func (c *cut) Snapshot() *keyspace.Snapshot { return c.cut.Snapshot }

func (c *cut) Settle(ctx context.Context) error {
	if t := c.cut.Copied(); t != nil && !c.node.awaitCommit(t, func() bool { return ctx.Err() != nil }) {
		return errUncommitted
	}
	return c.cut.Check()
}

func (c *cut) Label() (data []byte, position uint64) {
	c.label, position = c.cut.Label()
	return meta{Node: c.node.id(), Group: c.node.groupID(), Label: c.label}.encode(), position
}

func (c *cut) Stored(spare uint64) uint64 {
	n, shared := c.node, c.label.Last.Index
	for _, member := range n.members() {
		if member.ID != n.id() {
			shared = min(shared, n.roster.seen(member.ID).Index)
		}
	}
	return n.raft().Compact(c.label, shared, spare)
}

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
	l.n.holdBack(maxBacklog)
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
	if !l.n.raft().Leadership().Active() || l.n.life.Err() != nil {
		return route.ErrUnavailable
	}
	return l.n.room.Load().check(purpose, bytes)
}

// Wait sends the records on their way, and promises nothing: a later leader may give
// their numbers to others, so [Client.Confirm], which knows the leadership, has the last word.
func (l recordLog) Wait(keyspace.Position) error {
	if l.n.raft().Leadership() != nil {
		l.n.proposals.due.Wake()
		l.n.holdBack(0)
	}
	return nil
}
