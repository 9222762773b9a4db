package session

import (
	"encoding/binary"

	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/route"
	"github.com/bloomd-io/bloomd/internal/wire"
)

// forwardedRequests returns those that the leader is to run for the segment.
func (r *router) forwardedRequests() *resp.Batch {
	if r.first.Is(Commits) {
		return &r.session.transaction.queue
	}
	return &r.segment
}

// Encode returns the segment for the leader.
func (r *router) Encode(place route.Place) []byte {
	s, requests := r.session, r.forwardedRequests()
	r.moveTo(place)
	var watch, flags uint64 = unwatched, 0
	if s.watch.broken() {
		watch = watchBroken
	} else if s.watch != nil {
		watch = watching
	}
	if r.first.Is(Commits) {
		flags = execFlag
	}
	if s.Client.Secure {
		flags |= secureFlag
	}
	if s.tracker != nil {
		s.trackAhead(requests)
	}

	if s.addr == "" {
		s.addr = s.Addr()
	}
	rights, name := s.user.Rights(), s.shown.Labels[ClientName]
	size := int64(20 + len(rights) + len(s.addr) + len(name))
	for _, args := range s.table.requestsOf(requests) {
		size += encodedSize(SizeOf(args), len(args))
	}
	encoded := wire.AppendUints(make([]byte, 0, size), uint64(s.DB()), uint64(s.Protocol()), watch, flags, uint64(len(rights)))
	encoded = wire.AppendText(wire.AppendText(append(encoded, rights...), s.addr), name)
	for c, args := range s.table.requestsOf(requests) {
		if !s.travels(c, args) {
			args = nil
		}
		encoded = binary.AppendUvarint(encoded, uint64(len(args)))
		for _, word := range args {
			encoded = append(binary.AppendUvarint(encoded, uint64(len(word))), word...)
		}
	}
	return encoded
}

// trackAhead watches the keys that requests are about to read on the leader.
func (s *Session) trackAhead(requests *resp.Batch) {
	defer s.Keys.Select(s.DB())
	for c, args := range s.table.requestsOf(requests) {
		if c.Is(ReadOnly | Scripted) {
			s.track(c, args)
		} else if c.Is(Selects) {
			c.FollowUp(s, args)
		}
	}
}

// relay passes on the leader's replies, and does what the leader has left to this node.
func (r *router) relay(reply []byte) {
	s, requests := r.session, r.forwardedRequests()
	start, end := trailerStart(reply), len(reply)-4
	replies, trailer, kept := reply[:start], wire.NewReader(reply[start:end]), 0
	r.done = int(trailer.Uint())
	// A read is untracked if a script has strayed from its keys, or if a queued command turns tracking on.
	tracker, tracked := s.tracker, s.tracksNext()
	untracked := trailer.Uint() == 1 && tracked
	for i := 0; trailer.More(); i++ {
		c, args := s.table.commandAt(requests, i), requests.At(i)
		if !s.travels(c, args) {
			at := int(trailer.Uint())
			s.Reply.Buffer, kept = append(s.Reply.Buffer, replies[kept:at]...), at
			s.run(c, requests, i)
			untracked = untracked || s.tracker != tracker || s.tracksNext() && !tracked
		} else if c.FollowUp != nil && trailer.Uint() == 1 {
			c.FollowUp(s, args)
		}
	}
	s.stopClock() // before the queue, which has the words of what is being timed, goes to another client
	if untracked && s.tracker != nil {
		s.tracker.Flushed() // it is too late to watch, so the replies must not stay cached
	}
	s.Reply.Buffer = append(s.Reply.Buffer, replies[kept:]...)
	if r.done > 0 { // or it is held
		r.ranElsewhere()
	}
}
