package session

import (
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/route"
)

// Clients retry after CLUSTERDOWN, some with their whole pipeline, so it is only for
// pipelines that changed nothing. None retries after UNCERTAIN.
var (
	errClusterDown = ErrorReply(route.ErrUnavailable)
	errUncertain   = ErrorReply(route.ErrUncertain)
	errSkipped     = resp.Error("UNCERTAIN this command did not run for lack of a majority, but a write in the same pipeline may have")
)

// An outcome is what became of some requests, as far as is known before the wait.
type outcome uint8

const (
	read      outcome = iota // they read this node's copy, which the group has yet to confirm
	written                  // they ran here, and are not yet durable
	refused                  // they did not run, for lack of a majority
	uncertain                // they are writes that were sent to a leader, which was then lost
	unsettled                // they did not run, since their slot kept moving
)

// A replySpan is a run of whole replies in the buffer. Those of refused and uncertain requests have no bytes yet.
type replySpan struct {
	from, to, replies int
	outcome           outcome
}

// awaitReplies notes that the replies from start on depend on the wait.
func (s *Session) awaitReplies(start, replies int, o outcome) {
	w, end := s.work, len(s.Reply.Buffer)
	w.refused = w.refused || o >= refused
	if last := len(w.spans) - 1; last >= 0 && w.spans[last].to == start && w.spans[last].outcome == o {
		w.spans[last].to = end
		w.spans[last].replies += replies
	} else {
		w.spans = append(w.spans, replySpan{start, end, replies, o})
	}
}

// NoteWrite says that a command without write access may have changed something, so its pipeline must not get CLUSTERDOWN.
func (s *Session) NoteWrite() { s.wrote = true }

// await waits until the batch is durable, or in a group confirmed, and then for mirrors. If it is not, its replies become errors.
func (s *Session) await(moreRequests bool) {
	failure := s.Keys.Commit()
	if s.router != nil && !s.router.confirm() {
		failure = errUncertain
	}
	if failure != nil || s.work.refused {
		s.dropPolls(0)
	}
	if failure == nil && !s.forwarded { // or its group has yet to confirm it: see route.ForwardedSession
		s.Keys.AwaitMirrors(keyspace.Forever)
		s.finishPolls(!moreRequests)
	}
	if failure == nil && !s.work.refused {
		return
	}

	// CLUSTERDOWN promises that the whole pipeline changed nothing. That is not so if a write of it may
	// have run, or if more of it is to come, which may yet find a leader.
	unavailable, moving, more := errClusterDown, errUnsettled, s.Client.MoreInput
	if s.wrote || s.forwarded || moreRequests || s.router != nil && more != nil && more() {
		unavailable, moving = errSkipped, errUnsettledSkipped
	}
	errs := [...]error{written: failure, refused: unavailable, uncertain: errUncertain, unsettled: moving}
	if failure != nil {
		errs[read] = unavailable
	}
	replies, kept := s.Reply.Buffer, 0
	s.Reply.Buffer = nil
	for _, span := range s.work.spans {
		if err := errs[span.outcome]; err != nil {
			s.Reply.Buffer, kept = append(s.Reply.Buffer, replies[kept:span.from]...), span.to
			for range span.replies {
				s.Fail(err)
			}
		}
	}
	s.Reply.Buffer = append(s.Reply.Buffer, replies[kept:]...)
}
