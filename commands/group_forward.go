package commands

import (
	"bytes"
	"encoding/binary"
	"strings"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/replica"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/wire"
)

// A stretch travels to the leader with all of the session's state that it needs, as varints:
//
//	database, protocol, the watch's state, its kind, then of each request the number of words and each word's length and bytes
//
// For EXEC the requests are those of the queue. The reply is how many requests
// were answered (u32, little-endian), and then their replies as the client gets them.
const (
	unwatched = iota
	watching
	watchBroken
)

const countSize = 4

// Encode returns the stretch for the leader.
func (m *member) Encode(place replica.Place) []byte {
	s := m.session
	m.moveTo(place)
	var watch uint64 = unwatched
	if s.watch.broken() {
		watch = watchBroken
	} else if s.watch != nil {
		watch = watching
	}
	requests := m.stretch.requests
	if m.stretch.kind == execStretch {
		requests = s.transaction.queue
	}
	if s.tracker != nil {
		m.trackAhead(requests)
	}

	size := 16
	for i := range requests.Len() {
		for _, word := range requests.At(i) {
			size += len(word) + 2
		}
	}
	encoded := wire.AppendUints(make([]byte, 0, size), uint64(s.DB()), uint64(s.Protocol()), watch, uint64(m.stretch.kind))
	for i := range requests.Len() {
		if args := requests.At(i); m.stretch.kind != execStretch || travels(args) {
			encoded = binary.AppendUvarint(encoded, uint64(len(args)))
			for _, word := range args {
				encoded = append(binary.AppendUvarint(encoded, uint64(len(word))), word...)
			}
		}
	}
	return encoded
}

// stays reports whether a queued request concerns this connection or this node, and so runs here.
func stays(args [][]byte) bool {
	c, _ := resolve(args)
	return c.accessFor(args) == Local
}

// travels reports whether a queued request runs on the leader. SELECT runs in both places.
func travels(args [][]byte) bool { return !stays(args) || is(args[0], "select") }

// trackAhead watches the keys that requests are about to read on the leader.
func (m *member) trackAhead(requests resp.Batch) {
	s := m.session
	defer s.keys.Select(s.DB())
	for i := range requests.Len() {
		args := requests.At(i)
		if c, _ := resolve(args); c.is(readOnly) {
			s.track(c, args)
		} else if c.name == "select" {
			_ = s.selectDB(args) // its reply comes later
			s.reply.Buffer = nil
		}
	}
}

// relay passes on the leader's replies.
func (m *member) relay(reply []byte) {
	m.stretch.done, reply = int(binary.LittleEndian.Uint32(reply)), reply[countSize:]
	if m.stretch.kind != execStretch || reply[0] != '*' || reply[1] == '-' {
		m.out = append(m.out, reply...)
		m.session.setOwnSettings(m.stretch.requests.At(0), reply)
		return
	}

	s := m.session
	queue, out := s.transaction.queue, resp.Writer{Buffer: m.out}
	defer func(t *transaction) { s.transaction = t }(s.transaction)
	s.transaction = nil // so that the requests that stayed run now
	out.Array(queue.Len())
	_, reply, _ = bytes.Cut(reply, []byte("\r\n"))
	for i := range queue.Len() {
		length := 0
		if travels(queue.At(i)) {
			length = replyLength(reply)
		}
		if stays(queue.At(i)) {
			out.Buffer, _ = s.Execute(out.Buffer, queue.Slice(i, i+1))
		} else {
			out.Buffer = append(out.Buffer, reply[:length]...)
			s.setOwnSettings(queue.At(i), reply[:length])
		}
		reply = reply[length:]
	}
	m.out = out.Buffer
}

// setOwnSettings does this node's part of a request that the leader has answered, if it is a CONFIG SET.
func (s *Session) setOwnSettings(args [][]byte, reply []byte) {
	if c, _ := resolve(args); c.name == "config|set" && string(reply) == "+OK\r\n" {
		_ = s.setSettings(args[2:], nodeSettings) // the leader has checked the values
	}
}

// replyLength returns the length of the first of the replies that a session has written.
func replyLength(replies []byte) (length int) {
	for pending := 1; pending > 0; pending-- {
		line, _, _ := bytes.Cut(replies[length:], []byte("\r\n"))
		length += len(line) + 2
		switch size, _ := resp.ParseInt(line[1:]); {
		case size < 0:
		case strings.IndexByte("$=", line[0]) >= 0:
			length += int(size) + 2
		case strings.IndexByte("*~", line[0]) >= 0:
			pending += int(size)
		case line[0] == '%':
			pending += 2 * int(size)
		}
	}
	return length
}

// A guest runs, on the leader, the stretches of a client of another node.
type guest struct {
	session *Session
	lease   *guestLease
}

// NewGuest returns a session for a client that another node of the group has let in.
func (e *Engine) NewGuest() replica.Guest {
	e.mu.Lock()
	defer e.mu.Unlock()
	lease := newGuestLease(e.options.Budget)
	return guest{e.newSessionLocked(Client{Trusted: true, Wake: func() {}, Extend: lease.extend}), lease}
}

func (g guest) Close() { g.session.Close() }

func (g guest) Run(request []byte) []byte {
	s, r := g.session, wire.NewReader(request)
	db, protocol, watchState, kind := r.UintTo(keyspace.Databases-1), r.Uint(), r.Uint(), stretchKind(r.Uint())
	requests, ok := readRequests(r, len(request), kind)
	out := make([]byte, countSize, 512)
	done := 1
	if !ok {
		reply := resp.Writer{Buffer: out}
		reply.Error("ERR the leader cannot read this request: the nodes may run different versions")
		out = reply.Buffer
	} else {
		s.keys.Select(int(db))
		s.reply.RESP3 = protocol == 3
		g.setWatch(watchState)
		if kind == execStretch {
			s.transaction = &transaction{queue: requests, bytes: len(request), access: Write, sizesFilters: true}
			requests = resp.Batch{}
			requests.Append([][]byte{[]byte("EXEC")})
		}
		g.begin(requests)
		out, done = s.Execute(out, requests)
	}
	binary.LittleEndian.PutUint32(out, uint32(done))
	return out
}

// readRequests accepts only what a member sends.
func readRequests(r *wire.Reader, size int, kind stretchKind) (requests resp.Batch, ok bool) {
	for r.More() {
		args := requests.Extend(int(r.UintTo(uint64(size))))
		for i := range args {
			args[i] = r.Bytes(r.Uint())
		}
		if len(args) == 0 || r.Err() != nil {
			return requests, false
		}
		if _, err := resolve(args); err != nil || !travels(args) {
			return requests, false
		}
	}
	return requests, r.Err() == nil && (requests.Len() > 0 || kind == execStretch)
}

func (g guest) setWatch(state uint64) {
	if state != watching {
		g.session.stopWatching()
	}
	if state == watchBroken {
		g.session.watch = new(watch)
		g.session.watch.changed.Store(true)
	}
}
