package replica

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/replica/consensus"
	"github.com/bloomd-io/bloomd/persist"
)

const (
	// workingRoom is what a member needs beside twice its filters, for the entries that are on their way.
	workingRoom = 4 << 20
	// A write of up to smallWrite fits a member's reserves, so it is not checked against the free space, which dips during a snapshot.
	smallWrite = 256 << 10
)

var (
	errMajorityFull      = fmt.Errorf("%w: most nodes of the group are short of disk space", persist.ErrUnwritable)
	errMajorityExhausted = fmt.Errorf("%w: most nodes of the group have no disk space even for a deletion", persist.ErrUnwritable)
)

// majorityRoom is what the disks of a majority can take, as the leader knows it.
type majorityRoom struct {
	exhausted bool  // they can take nothing
	full      bool  // they can take only deletions
	bytes     int64 // the room that each of them has at least
}

// check refuses a write of some size that would stop the group's log, since no majority could store it.
func (m *majorityRoom) check(purpose keyspace.Purpose, bytes int64) error {
	switch {
	case m == nil:
	case m.exhausted:
		return errMajorityExhausted
	case purpose == keyspace.Keep && (m.full || bytes > max(m.bytes/2, smallWrite)):
		return errMajorityFull
	}
	return nil
}

// checkDisks refuses changes that no majority has room for, so that lookups
// go on, and leaves the leadership to another if only this node is short of space.
func (n *Node) checkDisks(l *consensus.Leadership) {
	own, voters := n.report(), n.members().Voters()
	var full, exhausted int
	var rooms []int64
	for _, voter := range voters {
		s, recent := n.roster.report(voter)
		if voter.ID == own.ID {
			s.report, recent = own, true
		}
		switch {
		case !recent:
			continue
		case s.Exhausted:
			exhausted++
			fallthrough
		case s.DiskFull:
			full++
		}
		rooms = append(rooms, s.Room)
	}
	// Only those that answer can commit. Without a majority of them the trouble is not the disks.
	room := &majorityRoom{bytes: math.MaxInt64}
	if spare := len(rooms) - (len(voters)/2 + 1); spare >= 0 && len(voters) > 1 {
		slices.Sort(rooms)
		room = &majorityRoom{exhausted: exhausted > spare, full: full > spare, bytes: rooms[spare]}
	}
	n.room.Store(room)
	if (own.DiskFull || own.Exhausted) && !room.full && len(voters) > 1 {
		n.startJob(func() error { return n.handOver(l, "") })
	}
}

// startOver is for a follower whose disk has no room for the entries that it lacks. Deleting filters cannot help
// it, since the deletion comes after those entries in the log. So it empties its directory and takes a new id. The
// leader then replaces the old member with it, and sends a snapshot.
//
// It does nothing until the leader's filters would fit on the disk, and a majority without this node is healthy.
func (n *Node) startOver() error {
	old := n.raft()
	if old.Applied().Index == 0 || n.store.Status().Saving {
		return nil
	}
	lead, healthy := n.healthyLeader(time.Time{})
	if !healthy || old.Applied().Index >= lead.Durable.Index {
		return nil
	}
	if need, room := 2*lead.Memory+workingRoom, n.store.Room()+n.store.Status().SnapshotBytes; room < need {
		return fmt.Errorf("this node cannot catch up: that takes %d bytes of its disk, and it has %d", need, room)
	}

	// The group is a vote short until the new member has joined, so act only on what is true now.
	// If space has just been freed, the node can catch up without this. And the leader may have just failed.
	shortages := n.storage.shortages.Load()
	if !n.await(nil, n.requestTimeout, func() bool { return n.storage.shortages.Load() > shortages }) {
		return nil
	}
	asked := time.Now()
	n.roster.pollAll(n.contacts(), n.config.ElectionTimeout)
	if lead, healthy = n.healthyLeader(asked); !healthy || !n.storage.exhausted.Load() {
		return nil
	}
	committed := lead.Durable.Index

	id, retired := consensus.ID(newID()), false
	err := n.store.Clear(func() ([]byte, error) {
		if retired = old.Retire(committed); !retired {
			return nil, errRetry
		}
		n.storage.writing.Lock()
		return meta{Node: id, Group: n.groupID()}.encode(), nil
	}, func() error {
		n.addressed.Store(false)
		return n.newReplica(id, consensus.NewLog(consensus.Label{}, n.store.Tail(), consensus.Limits{}))
	})
	if !retired {
		return err
	}
	defer n.storage.writing.Unlock()
	if err != nil {
		n.fail(fmt.Errorf("emptying the directory, which had no room to catch up: %w", err))
		return nil
	}
	n.storage.exhausted.Store(false)
	n.transport.reset(func(consensus.Member) bool { return true })
	n.config.Logger.Warn("the disk had no room to catch up, so this node has emptied its directory and joins the group anew")
	return nil
}

// healthyLeader returns the leader's report. healthy says that it came after since, as did fit reports from a majority without this node.
func (n *Node) healthyLeader(since time.Time) (lead lastReport, healthy bool) {
	leader := n.leader.Load()
	if leader == nil {
		return lead, false
	}
	voters, fit := n.members().Voters(), 0
	for _, voter := range voters {
		if s, recent := n.roster.report(voter); recent && s.at.After(since) && s.fit() {
			fit++
		}
	}
	lead, recent := n.roster.report(leader.Member)
	return lead, recent && lead.at.After(since) && fit > len(voters)/2
}
