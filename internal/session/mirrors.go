package session

import (
	"bytes"
	"log/slog"
	"slices"
	"time"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/lease"
	"github.com/bloomd-io/bloomd/internal/resp"
)

// The changes that are kept for mirrors take their memory in steps, and at most so many eighths of the clients'.
const mirrorStep, mirrorEighths = 256 << 10, 2

// MirrorClient returns how the log is to name a mirror that the session opens.
func (s *Session) MirrorClient() lease.Client {
	return lease.Client{Addr: s.Addr(), User: s.user.Name()}
}

func (e *Engine) logLapsedMirror(db int, key string, client lease.Client) {
	e.events.lapsedMirror.Log(func() []slog.Attr {
		return []slog.Attr{
			slog.String("key", string(resp.Clip([]byte(key)))), slog.Int("db", db),
			slog.String("user", client.User), slog.String("client", client.Addr),
		}
	})
}

// A mirrorPoll is a mirror's request for changes, whose reply so far has neither those nor a lease.
type mirrorPoll struct {
	*keyspace.MirrorPoll
	from, to int // of that reply
	patience time.Duration
}

// ReplyChanges answers a mirror. The await step fills in the lease and the changes, for which it waits up to
// patience if no reply follows: a handler must not, since it holds up its group.
func (s *Session) ReplyChanges(poll *keyspace.MirrorPoll, patience time.Duration) {
	from := len(s.Reply.Buffer)
	s.sendChanges(lease.Reply{})
	s.polls = append(s.polls, mirrorPoll{poll, from, len(s.Reply.Buffer), patience})
}

func (s *Session) sendChanges(reply lease.Reply) {
	s.Reply.Array(2)
	s.Reply.Int(reply.Lease.Milliseconds())
	s.Reply.Bulk(reply.Changes)
}

// dropPolls leaves the replies from an offset on as they are.
func (s *Session) dropPolls(from int) {
	if len(s.polls) > 0 {
		s.polls = slices.DeleteFunc(s.polls, func(p mirrorPoll) bool { return p.from >= from })
	}
}

// finishPolls is the end of the await step, for a batch that is durable and confirmed.
func (s *Session) finishPolls(mayWait bool) {
	if len(s.polls) == 0 {
		return
	}
	polls, start := s.polls, s.polls[0].to
	rest := bytes.Clone(s.Reply.Buffer[start:])
	s.Reply.Buffer = s.Reply.Buffer[:polls[0].from]
	for i, poll := range polls {
		between := rest[poll.to-start:]
		if !mayWait || len(between) > 0 {
			poll.patience = 0
		}
		if !poll.Finish(poll.patience, s.sendChanges) {
			s.Reply.NullArray()
		}
		if i+1 < len(polls) {
			between = between[:polls[i+1].from-poll.to]
		}
		s.Reply.Buffer = append(s.Reply.Buffer, between...)
	}
	if s.dropPolls(0); cap(s.polls) > 1 {
		s.polls = nil
	}
}

// Finish implements [route.ForwardedSession].
func (f forwardedSession) Finish(reply []byte) []byte {
	s := f.session
	if len(s.polls) == 0 {
		return reply
	}
	start := trailerStart(reply)
	trailer := string(reply[start:])
	s.Reply.Buffer = reply[:start]
	s.finishPolls(true)
	reply, s.Reply.Buffer = append(s.Reply.Buffer, trailer...), nil
	return reply
}

// AwaitMirrors implements [route.ForwardedSession].
func (f forwardedSession) AwaitMirrors(patience time.Duration) bool {
	return f.session.Keys.AwaitMirrors(patience)
}
