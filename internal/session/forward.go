package session

import (
	"encoding/binary"

	"github.com/bloomd-io/bloomd/internal/acl"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/route"
	"github.com/bloomd-io/bloomd/internal/wire"
)

// A segment travels to the leader with all of the session's state that it needs, as varints:
//
//	database, protocol, the watch's state, the sum of 1 for EXEC and 2 for a client that uses TLS, the length and bytes of the user's rights,
//	of the client's address and of its name,
//	then of each request the number of words and each word's length and bytes
//
// For EXEC the requests are those of the queue. One that concerns only the client's own node is a placeholder, of no words.
//
// The reply is the requests' replies as the client gets them, then a trailer of varints, then the trailer's length
// (u32, little-endian). The trailer is how many requests were answered, 1 if a script has strayed from its keys, and then
// the marks, in the requests' order: for a placeholder the offset at which its reply belongs, and for a command with a FollowUp whether it succeeded.
const (
	unwatched = iota
	watching
	watchBroken
)

const execFlag, secureFlag = 1, 2

const errUnreadable = resp.Error("ERR the leader cannot read this request: the nodes may run different versions")

// encodedSize is about what words of so many bytes in all take in a segment.
func encodedSize(bytes int64, words int) int64 { return bytes + 2*int64(words) }

// forwardedRequests returns those that the leader is to run for the segment.
func (r *router) forwardedRequests() *resp.Batch {
	if r.first.Is(Commits) {
		return &r.session.transaction.queue
	}
	return &r.segment
}

// travels reports whether a request of a forwarded segment runs on the leader.
func (s *Session) travels(c *Command, args [][]byte) bool {
	return c.Is(Selects) || s.access(c, args) != route.Local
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

// appendTrailer ends the reply to a segment.
func appendTrailer(replies []byte, done int, strayed bool, marks []uint64) []byte {
	head := [2]uint64{uint64(done)}
	if strayed {
		head[1] = 1
	}
	reply := wire.AppendUints(wire.AppendUints(replies, head[:]...), marks...)
	return binary.LittleEndian.AppendUint32(reply, uint32(len(reply)-len(replies)))
}

func trailerStart(reply []byte) int {
	end := len(reply) - 4
	return end - int(binary.LittleEndian.Uint32(reply[end:]))
}

// refuseSegment returns the reply to a segment whose first request fails.
func refuseSegment(err error) []byte {
	var reply resp.Writer
	reply.Error(ErrorReply(err))
	return appendTrailer(reply.Buffer, 1, false, nil)
}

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
