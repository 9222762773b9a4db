package session

import (
	"errors"
	"time"

	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/route"
)

// A router decides where a session's requests run, on a node of a group. It is the [route.Segment] that it is routing.
type router struct {
	session *Session
	client  route.Client
	// watchedAt is where WATCH ran. If that was on the leader, the real watch is in the forwarded session there.
	watchedAt   route.Place
	unconfirmed bool      // a segment of the batch has run here
	gaveUp      time.Time // when a request was last held for too long

	// The segment is consecutive requests that need the keyspace.
	segment resp.Batch
	first   *Command
	place   route.Place
	done    int // how many are answered
}

// route is [Session.step] for a request that has been admitted.
func (r *router) route(c *Command, batch *resp.Batch, i int) int {
	s := r.session
	access := s.access(c, batch.At(i))
	if access == route.Local {
		if c.Is(Waits) && r.unconfirmed {
			return 0 // it might wait for the writes of this batch, so those are confirmed first
		}
		return s.runHere(c, batch, i)
	}

	if err := s.misplaced(c, batch.At(i)); err != nil && !s.Engine.GroupStatus().Serving {
		s.Fail(err) // a shard that is down costs only its own slots
		return 1
	}

	if c.Is(Commits) {
		defer s.redirectQueued(s.keyedRequests(i), len(s.Reply.Buffer))
	}

	access = max(access, r.gather(c, batch, i))
	s.work.releaseItems()
	s.stopClock()
	reply, err := r.client.Do(access, r)
	inDoubt := errors.Is(err, route.ErrUncertain)
	switch {
	case errors.Is(err, route.ErrConfirmFirst):
	case err != nil:
		r.refuse(inDoubt)
	case reply != nil:
		r.relay(reply)
		if s.tracker != nil && access == route.Write {
			r.client.CatchUp() // so that the client's invalidations come with the reply
		}
	}
	s.wrote = s.wrote || access == route.Write && (inDoubt || err == nil && r.done > 0)
	r.segment = resp.Batch{}
	return r.done
}

// gather makes the segment that begins with request i, and returns what the requests after that need.
func (r *router) gather(first *Command, batch *resp.Batch, i int) (access route.Access) {
	end := i + 1
	for ; first.AccessOf == nil && !r.session.caching && end < batch.Len(); end++ {
		c := r.session.table.commandAt(batch, end)
		if c == nil || c.AccessOf != nil || c.Access == route.Local || !r.session.permits(c, batch.At(end)) {
			break
		}
		access = max(access, c.Access)
	}
	r.segment, r.first, r.done = batch.Slice(i, end), first, 0
	return access
}

// Run runs the segment in the client's own session.
func (r *router) Run() {
	s := r.session
	r.moveTo(route.Here)
	r.unconfirmed = true
	for start := len(s.Reply.Buffer); r.done < r.segment.Len() && len(s.Reply.Buffer)-start < enoughReplies; {
		n := s.runHere(r.session.table.commandAt(&r.segment, r.done), &r.segment, r.done)
		if r.done += n; n == 0 {
			return // its slot is moving
		}
	}
	if r.first.Is(Watches) {
		r.watchedAt = route.Here
	}
}

// moveTo notes where the segment runs. A watch that was set elsewhere cannot be checked there, so it counts as broken.
func (r *router) moveTo(place route.Place) {
	r.place = place
	if w := r.session.watch; w != nil && r.first.Is(Watches|Commits) && r.watchedAt != place {
		w.changed.Store(true)
	}
}

// refuse answers the segment with errors.
func (r *router) refuse(mayHaveRun bool) {
	s := r.session
	for c, args := range r.session.table.requestsOf(&r.segment) {
		o := refused
		if mayHaveRun && s.access(c, args) == route.Write {
			o = uncertain
		}
		s.awaitReplies(len(s.Reply.Buffer), 1, o)
	}
	r.endRefused()
}

// endRefused ends a segment whose requests have all been answered with errors.
func (r *router) endRefused() {
	s := r.session
	r.done = r.segment.Len()
	r.ranElsewhere()
	if r.first.Is(Watches) {
		s.watch.changed.Store(true) // a client that overlooks the error must not go on unguarded
	}
}

// ranElsewhere updates the transaction and the watch for an EXEC or a WATCH that did not run in this session.
func (r *router) ranElsewhere() {
	s := r.session
	if r.first.Is(Commits) {
		s.EndTransaction()
	} else if r.first.Is(Watches) {
		if r.watchedAt = r.place; s.watch == nil {
			s.watch = new(watch)
		}
	}
}

// confirm ends a batch, and reports whether the replies of the segments that ran here stand.
func (r *router) confirm() bool {
	r.unconfirmed = false
	return r.client.Confirm()
}
