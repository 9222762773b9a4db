package session

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/bloomd-io/bloomd/internal/acl"
	"github.com/bloomd-io/bloomd/internal/cluster"
	"github.com/bloomd-io/bloomd/internal/cluster/slot"
	"github.com/bloomd-io/bloomd/internal/filter/layer"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/route"
)

const (
	errCrossSlot  = resp.Error("CROSSSLOT Keys in request don't hash to the same slot")
	errNestedHeld = resp.Error("ERR the script was rolled back, since it reached beyond its KEYS into a slot that is moving")
	errRemoved    = resp.Error("ERR this shard has been removed from its cluster, and has no keys")
	// A request that was held for too long gets these, in place of errClusterDown and errSkipped.
	errUnsettled        = resp.Error("CLUSTERDOWN the slot is moving, and the other shard does not answer")
	errUnsettledSkipped = resp.Error("UNCERTAIN this command did not run since its slot is moving, but a write in the same pipeline may have")

	// heldPoll is how often a request that is held tries again. A follower gets no signal when its leader has caught up with writers.
	heldPoll = 10 * time.Millisecond
	// A client that was refused this recently is not kept waiting again: it has a long pipeline.
	heldMemory = 100 * time.Millisecond
)

// addNeed adds a request's needs to those of others, and reports whether all their keys have one slot.
func addNeed(need *keyspace.Need, c *Command, args [][]byte, access route.Access) bool {
	if access == route.Write {
		need.Write, need.Whole = true, need.Whole || c.NeedsAll == acl.WriteAccess
	}
	for _, key := range c.KeysOf(args) {
		at := slot.Of(layer.Text(key))
		if need.Slot != keyspace.NoSlot && need.Slot != at {
			return false
		}
		need.Slot = at
	}
	return true
}

// needOf returns what a request, or the transaction that it runs, asks of a shard.
func (s *Session) needOf(c *Command, args [][]byte, access route.Access) (need keyspace.Need, oneSlot bool) {
	need.Slot = keyspace.NoSlot
	if !c.Is(Commits) {
		oneSlot = addNeed(&need, c, args, access)
		return need, oneSlot
	}
	for c, args := range s.table.requestsOf(&s.transaction.queue) {
		access := s.access(c, args)
		if !addNeed(&need, c, args, access) {
			return need, false
		}
		// A script by itself runs again if it meets a slot that is moving, but a transaction cannot.
		need.Whole = need.Whole || c.Is(Scripted) && access == route.Write && len(c.KeysOf(args)) == 0
	}
	return need, true
}

// runInSlot is run on a node of a group, for a request that needs the data. On a shard it
// checks the request's slot, which is that of all in its run. It returns 0 if the request is held.
func (s *Session) runInSlot(c *Command, batch *resp.Batch, i int, access route.Access) int {
	if err := s.Engine.Options.Cluster.Admit(); errors.Is(err, cluster.ErrHeld) {
		return 0
	} else if err != nil {
		return s.failWhole(c, cmp.Or(s.misplaced(c, batch.At(i)), err))
	}
	// A request whose slots changed while it ran has changed nothing, and runs again.
	for replies, marks := len(s.Reply.Buffer), len(s.marks); ; {
		if s.Keys.Enter() {
			need, oneSlot := s.needOf(c, batch.At(i), access)
			if admission := s.Keys.Admit(need); !oneSlot || admission != keyspace.Admitted {
				s.Keys.Leave()
				return s.turnAway(c, need, oneSlot, admission)
			} else if s.flushesRemoved(need) {
				s.Keys.Leave()
				return s.failWhole(c, errRemoved)
			}
			s.slot = need.Slot
		}
		n := s.run(c, batch, i)
		held := s.heldNested && c.Is(Scripted)
		if s.heldNested = false; s.Keys.Leave() && !held {
			return n
		}
		s.Reply.Buffer, s.marks = s.Reply.Buffer[:replies], s.marks[:marks]
		s.dropPolls(replies)
		if held {
			return 0
		}
	}
}

// flushesRemoved reports whether a request may flush a shard that is out of its cluster. Its client means
// to flush the cluster, and a shard that was given up may hold all that is left of its filters.
func (s *Session) flushesRemoved(need keyspace.Need) bool {
	return need.Whole && s.Engine.Options.Cluster.Removed()
}

// turnAway answers a request that cannot run on this shard, unless it is only held.
func (s *Session) turnAway(c *Command, need keyspace.Need, oneSlot bool, admission keyspace.Admission) int {
	switch {
	case !oneSlot:
		return s.failWhole(c, errCrossSlot)
	case admission == keyspace.Held:
		return 0
	}
	return s.failWhole(c, s.moved(need.Slot))
}

// failWhole answers a request with an error, and ends the transaction that it would have run.
func (s *Session) failWhole(c *Command, err error) int {
	if s.Fail(err); c.Is(Commits) {
		s.EndTransaction()
	}
	return 1
}

func (s *Session) moved(at int) error {
	node, err := s.Engine.Options.Cluster.Redirect(at)
	if err != nil {
		return err
	}
	host, port, _ := net.SplitHostPort(node.AddrFor(s.Client.Secure))
	return resp.Error(fmt.Sprintf("MOVED %d %s:%s", at, host, port)) // clients expect no brackets around an IPv6 address
}

// misplaced returns CROSSSLOT or MOVED, by what this node knows itself, or nil. It is for a
// request that cannot ask the group: one that is being queued, or whose group is down.
func (s *Session) misplaced(c *Command, args [][]byte) error {
	keys := s.Engine.Options.Keyspace
	if s.router == nil && !s.forwarded || c.Is(Commits) || !keys.Clustered() {
		return nil
	}
	need, oneSlot := s.needOf(c, args, route.Read)
	if !oneSlot {
		return errCrossSlot
	} else if keys.Admits(need) == keyspace.Elsewhere && s.Engine.Options.Cluster.Foreign(need.Slot) {
		return s.moved(need.Slot)
	}
	return nil
}

// admitNested checks a command inside a transaction on a shard. Only a script can bring
// one that was not foreseen. It is then rolled back, so that it can wait, or its client follow a redirect.
func (s *Session) admitNested(c *Command, args [][]byte) (err error) {
	need := keyspace.Need{Slot: s.slot}
	oneSlot := addNeed(&need, c, args, s.access(c, args))
	switch admission := s.Engine.Options.Keyspace.Admits(need); {
	case !oneSlot:
		err = errCrossSlot
	case admission == keyspace.Elsewhere:
		err = s.moved(need.Slot)
	case admission == keyspace.Held:
		err, s.heldNested = errNestedHeld, true
	case s.flushesRemoved(need):
		err = errRemoved
	default:
		s.slot = need.Slot
		return nil
	}
	s.Keys.Abort(err)
	return err
}

// keyedRequests returns which of a transaction's requests have keys, if it is on a shard and all of it is in the batch before request i.
func (s *Session) keyedRequests(i int) (keyed []bool) {
	if t := s.transaction; t != nil && t.queue.Len() < i && s.Engine.Options.Keyspace.Clustered() {
		keyed = make([]bool, 0, t.queue.Len())
		for c, args := range s.table.requestsOf(&t.queue) {
			keyed = append(keyed, len(c.KeysOf(args)) > 0)
		}
	}
	return keyed
}

// redirectQueued turns a MOVED for EXEC, which begins at start, into one for each queued request that has keys.
// Redis runs a pipeline in one go, so that is the only answer that it gives there, and rueidis follows no other.
func (s *Session) redirectQueued(keyed []bool, start int) {
	before, reply := s.Reply.Buffer[:start], s.Reply.Buffer[start:]
	if !bytes.HasPrefix(reply, []byte("-MOVED ")) || !slices.Contains(keyed, true) || !bytes.HasSuffix(before, bytes.Repeat([]byte(queuedReply), len(keyed))) {
		return
	}
	moved := string(reply)
	s.Reply.Buffer = before[:start-len(keyed)*len(queuedReply)]
	for _, hasKeys := range keyed {
		if hasKeys {
			s.Reply.Buffer = append(s.Reply.Buffer, moved...)
		} else {
			s.Reply.Buffer = append(s.Reply.Buffer, queuedReply...)
		}
	}
	s.Reply.Error(errAborted)
	if last := len(s.work.spans) - 1; last >= 0 && s.work.spans[last].from == start {
		s.work.spans = s.work.spans[:last] // nothing ran, and a redirect needs no confirmation
	}
}

// awaitSlot is [Session.step] for a batch's first request, once that has been held.
func (r *router) awaitSlot(batch *resp.Batch) int {
	s := r.session
	s.stopClock()
	deadline := time.Now()
	if deadline.Sub(r.gaveUp) > heldMemory {
		deadline = deadline.Add(s.Engine.Options.Cluster.Patience())
	}
	for {
		changed := s.Engine.Options.Keyspace.SlotsChanged()
		r.confirm() // of nothing, so that a hand-over need not wait for this batch
		if n := s.step(batch, 0); n > 0 {
			return n
		}
		if r.confirm(); time.Now().After(deadline) || s.Killed() {
			break
		}
		select {
		case <-changed:
		case <-time.After(heldPoll):
		}
	}
	r.gaveUp, r.segment = time.Now(), batch.Slice(0, 1)
	s.awaitReplies(len(s.Reply.Buffer), 1, unsettled)
	r.endRefused()
	r.segment = resp.Batch{}
	return 1
}
