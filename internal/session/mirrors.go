package session

import (
	"time"

	"github.com/bloomd-io/bloomd/internal/keyspace"
)

const (
	emptyBulk = "$0\r\n\r\n"
	// The changes that are kept for mirrors take their memory in steps, and at most so many eighths of the clients'.
	mirrorStep, mirrorEighths = 256 << 10, 2
)

// A mirrorPoll is the batch's last request of a mirror for changes.
type mirrorPoll struct {
	*keyspace.MirrorPoll
	end      int           // of its reply
	patience time.Duration // 0 if that has changes
}

// ReplyChanges ends a reply with the changes for a mirror. If there are none, and no reply
// follows, the await step waits up to patience for some: a handler must not, since it holds up its group.
func (s *Session) ReplyChanges(changes []byte, poll *keyspace.MirrorPoll, patience time.Duration) {
	if s.Reply.Bulk(changes); len(changes) > 0 {
		patience = 0
	}
	s.poll = mirrorPoll{poll, len(s.Reply.Buffer), patience}
}

// awaitMirrors is the end of the await step, for a batch that is durable and confirmed.
// Writers wait for mirrors, and a mirror, if it may, for writers.
func (s *Session) awaitMirrors(mayPoll bool) {
	s.Keys.AwaitMirrors()
	poll := s.poll
	if poll.MirrorPoll == nil {
		return
	}
	s.poll = mirrorPoll{}
	if !mayPoll || poll.end != len(s.Reply.Buffer) {
		poll.patience = 0
	}
	if changes := poll.Finish(poll.patience); poll.patience > 0 {
		s.Reply.Buffer = s.Reply.Buffer[:poll.end-len(emptyBulk)]
		s.Reply.Bulk(changes)
	}
}

// Await implements [route.ForwardedSession].
func (f forwardedSession) Await(reply []byte) []byte {
	s := f.session
	if s.poll.MirrorPoll == nil {
		s.Keys.AwaitMirrors()
		return reply
	}
	start := trailerStart(reply)
	trailer := string(reply[start:])
	s.Reply.Buffer = reply[:start]
	s.awaitMirrors(true)
	reply, s.Reply.Buffer = append(s.Reply.Buffer, trailer...), nil
	return reply
}
