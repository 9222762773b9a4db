package commands

import (
	"errors"

	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/route"
)

// A router decides where a session's requests run, on a node of a group. It is the [route.Segment] that it is routing.
type router struct {
	session *Session
	client  route.Client
	// watchedAt is where WATCH ran. If that was on the leader, the session's own watch only stands in for it.
	watchedAt   route.Place
	unconfirmed bool // a segment of the batch has run here

	// The segment is consecutive requests that need the keyspace.
	segment resp.Batch
	first   *command
	place   route.Place
	done    int // how many are answered
}

// route is [Session.step] for a request that has been admitted.
func (r *router) route(c *command, batch *resp.Batch, i int) int {
	s := r.session
	access := s.access(c, batch.At(i))
	if access == route.Local {
		if c.is(waits) && r.unconfirmed {
			return 0 // it might wait for this very batch
		}
		return s.runHere(c, batch, i)
	}

	access = max(access, r.gather(c, batch, i))
	s.work.releaseItems()
	reply, err := r.client.Do(access, r)
	mayHaveRun := err == nil || errors.Is(err, route.ErrUncertain)
	s.work.wrote = s.work.wrote || access == route.Write && mayHaveRun
	switch {
	case errors.Is(err, route.ErrConfirmFirst):
	case err != nil:
		r.refuse(mayHaveRun)
	case reply != nil:
		r.relay(reply)
		if s.tracker != nil && access == route.Write {
			r.client.CatchUp() // so that the client's invalidations come with the reply
		}
	}
	r.segment = resp.Batch{}
	return r.done
}

// gather makes the segment that begins with request i, and returns what the requests after that need.
func (r *router) gather(first *command, batch *resp.Batch, i int) (access route.Access) {
	end := i + 1
	for ; first.accessOf == nil && !r.session.caching && end < batch.Len(); end++ {
		c := commandAt(batch, end)
		if c == nil || c.accessOf != nil || c.access == route.Local {
			break
		}
		access = max(access, c.access)
	}
	r.segment, r.first, r.done = batch.Slice(i, end), first, 0
	return access
}

// Run runs the segment in the client's own session.
func (r *router) Run() {
	s := r.session
	r.moveTo(route.Here)
	r.unconfirmed = true
	for start := len(s.reply.Buffer); r.done < r.segment.Len() && len(s.reply.Buffer)-start < enoughReplies; {
		r.done += s.runHere(commandAt(&r.segment, r.done), &r.segment, r.done)
	}
	if r.first.is(watches) {
		r.watchedAt = route.Here
	}
}

// moveTo notes where the segment runs. A watch that was set elsewhere cannot be checked there, so it counts as broken.
func (r *router) moveTo(place route.Place) {
	r.place = place
	if w := r.session.watch; w != nil && r.first.is(watches|commits) && r.watchedAt != place {
		w.changed.Store(true)
	}
}

// refuse answers the segment with errors.
func (r *router) refuse(mayHaveRun bool) {
	s := r.session
	for c, args := range requestsOf(&r.segment) {
		o := refused
		if mayHaveRun && s.access(c, args) == route.Write {
			o = uncertain
		}
		s.awaitReplies(len(s.reply.Buffer), 1, o)
	}
	r.done = r.segment.Len()
	r.ranElsewhere()
	if r.first.is(watches) {
		s.watch.changed.Store(true) // a client that overlooks the error must not go on unguarded
	}
}

// ranElsewhere leaves the session as the segment would have.
func (r *router) ranElsewhere() {
	s := r.session
	s.caching = false
	if r.first.is(commits) {
		s.endTransaction()
	} else if r.first.is(watches) {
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
