package replica

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/notify"
	"github.com/bloomd-io/bloomd/internal/replica/consensus"
)

// storage does the replica's writes and applies its entries, in a goroutine each.
type storage struct {
	node            *Node
	room            keyspace.Log // only for claims of room in the journal
	writes, applies notify.Wakeup
	installs        chan install
	writing         sync.Mutex // held to take a write and do it
	snapshotWanted  atomic.Bool
	receiving       atomic.Int32  // the snapshots that are being received
	exhausted       atomic.Bool   // a write waits for space on the disk, or a snapshot has found none
	shortages       atomic.Uint64 // how often that has been found
}

// An install hands a write with a snapshot to the goroutine that has received that snapshot.
type install struct {
	write *consensus.Write
	done  chan error
}

func (s *storage) apply() {
	for n := s.node; ; {
		select {
		case <-n.ctx.Done():
			return
		case <-s.applies:
			if err := n.raft().Apply(); err != nil {
				n.fail(err)
			}
		}
	}
}

func (s *storage) write() {
	for n := s.node; n.ctx.Err() == nil; {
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
			case <-n.ctx.Done():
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
		case <-n.ctx.Done():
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
// These entries cannot be refused, and a deletion may follow them, so they may use the disk's reserves.
// Before that, a follower waits for a snapshot to make room, which slows the leader to its pace. A leader must not:
// its clients have waited already, and its snapshot may be waiting for the commit of this very write.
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
		case n.ctx.Err() != nil || w.DropIfReplaced():
			return 0, nil
		case c.Purpose == keyspace.FreeAll:
			s.noteShortage()
			time.Sleep(n.tick)
		}
	}
}

func (s *storage) noteShortage() {
	s.exhausted.Store(true)
	s.shortages.Add(1)
}

// mayWait fails once this node leads: see claim.
func (s *storage) mayWait() error {
	if s.node.raft().Leadership() != nil {
		return errRetry
	}
	return nil
}
