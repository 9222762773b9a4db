package session

import (
	"github.com/bloomd-io/bloomd/internal/acl"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/route"
	"github.com/bloomd-io/bloomd/internal/wire"
)

const errUnreadable = resp.Error("ERR the leader cannot read this request: the nodes may run different versions")

// A forwardedSession runs, on the leader, the segments of a client of another node.
type forwardedSession struct {
	session *Session
	lease   *forwardedLease
}

// NewForwardedSession returns a session for a client that another node of the group has let in.
func (e *Engine) NewForwardedSession() route.ForwardedSession {
	e.mu.Lock()
	defer e.mu.Unlock()
	lease := newForwardedLease(e.Options.Budget)
	s := e.newSessionLocked(Client{Wake: func() {}, Extend: lease.extend})
	s.forwarded, s.authenticated = true, true
	s.become(acl.NewAccount(s.user)) // which does not follow changes to this node's default user
	return forwardedSession{s, lease}
}

func (f forwardedSession) Close() { f.session.Close() }

func (f forwardedSession) Run(request []byte) []byte {
	s, r := f.session, wire.NewReader(request)
	s.dropPolls(0) // of a segment that was not confirmed
	db, protocol, watchState, flags := r.UintTo(keyspace.Databases-1), r.Uint(), r.Uint(), r.Uint()
	exec := flags&execFlag != 0
	rights, addr, name := r.Bytes(r.Uint()), r.Bytes(r.Uint()), r.Bytes(r.Uint())
	requests, ok := s.readRequests(r, len(request), exec)
	if !ok || s.assume(rights) != nil {
		return refuseSegment(errUnreadable)
	}
	if string(addr) != s.addr || string(name) != s.shown.Labels[ClientName] {
		s.addr = string(addr)
		s.SetLabel(ClientName, string(name))
	}
	s.Keys.Select(int(db))
	s.Reply.RESP3, s.Client.Secure = protocol == 3, flags&secureFlag != 0
	f.setWatch(watchState)
	if exec {
		s.transaction = &transaction{queue: requests, bytes: len(request) + requests.Footprint()}
		for c, args := range s.table.requestsOf(&requests) {
			s.transaction.access = max(s.transaction.access, s.access(c, args))
		}
		requests = resp.Batch{}
		requests.Append([][]byte{[]byte("EXEC")})
	}
	f.begin(requests)
	replies, done := s.Execute(make([]byte, 0, 512), requests)
	reply := appendTrailer(replies, done, s.strayed, s.marks)
	s.marks, s.strayed, s.transaction = nil, false, nil // a transaction that is held comes again
	return reply
}

// readRequests accepts only what a router sends.
func (s *Session) readRequests(r *wire.Reader, size int, exec bool) (requests resp.Batch, ok bool) {
	for i := 0; r.More(); i++ {
		words := int(r.UintTo(uint64(size)))
		args := requests.Extend(max(words, 1))
		if words == 0 && exec {
			*requests.Tag(i) = placeholderTag
			continue
		}
		for j := range words {
			args[j] = r.Bytes(r.Uint())
		}
		if c := s.table.commandAt(&requests, i); c == nil || exec && c.Is(Immediate) || !s.travels(c, args) {
			return requests, false
		}
	}
	return requests, r.Err() == nil && (requests.Len() > 0 || exec)
}

func (f forwardedSession) setWatch(state uint64) {
	if state != watching {
		f.session.StopWatching()
	}
	if state == watchBroken {
		f.session.watch = new(watch)
		f.session.watch.changed.Store(true)
	}
}

// markPlaceholder is the RunMany of a placeholder.
func (s *Session) markPlaceholder(*Command, *resp.Batch, int) int {
	s.marks = append(s.marks, uint64(len(s.Reply.Buffer)))
	return 1
}

func (s *Session) markOutcome(err error) {
	var succeeded uint64
	if err == nil {
		succeeded = 1
	}
	s.marks = append(s.marks, succeeded)
}

// refuseSegment returns the reply to a segment whose first request fails.
func refuseSegment(err error) []byte {
	var reply resp.Writer
	reply.Error(ErrorReply(err))
	return appendTrailer(reply.Buffer, 1, false, nil)
}
