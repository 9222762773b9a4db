// Package lease decides when a mirror may answer by itself, and when a write to its key may be acknowledged.
// It has no sockets, locks or clocks, so that it can be simulated. docs/mirror.md has the protocol.
//
// The invariant: when a write is acknowledged, every mirror has either applied it or holds no lease.
//
//  1. A mirror times a lease from before it asked, and the server from after, for longer.
//  2. A lease comes only with all changes so far, and the mirror applies them before it uses it.
//  3. So a write need only wait for leases that are older than it: until each is confirmed, given up or over.
//  4. A server that takes a key over knows none of its leases, and waits as if one had just been granted.
package lease

import (
	"encoding/binary"
	"slices"
	"time"
)

// Terms are the times and sizes that a server goes by.
type Terms struct {
	// Lease is how long a mirror may answer, by its clock. Hold is how long the server allows for that, by its own.
	Lease, Hold time.Duration
	// Prompt is how soon after a reply a mirror must ask again to get a lease.
	Prompt time.Duration
	// Idle is how long a silent mirror is remembered, and a key without mirrors.
	Idle time.Duration
	// Backlog is how many bytes a mirror may fall behind.
	Backlog int
}

// Standard are the terms of every server. Hold is part of the protocol: a successor assumes it of its predecessor.
var Standard = Terms{
	Lease: 450 * time.Millisecond, Hold: 500 * time.Millisecond,
	Prompt: 100 * time.Millisecond, Idle: 10 * time.Second, Backlog: 32 << 20,
}

// A Feed is the server's side of one key: its mirrors, and the changes that some have yet to confirm.
// Times are readings of the server's monotonic clock. A position counts the bytes of the stream.
type Feed struct {
	terms     *Terms
	mirrors   []mirror
	start     uint64 // the position of stream[0]
	stream    []byte // only appended to, so that a part can be read without a lock
	inherited time.Duration
	used      time.Duration
}

type mirror struct {
	token     string
	confirmed uint64
	dropped   bool          // it gets no more changes, and is kept only for its lease
	expiry    time.Duration // of its lease; 0 if it has never had one
	answered  time.Duration
	probation time.Duration // until when it gets no lease
}

// NewFeed returns the feed of a key that has had no mirrors.
func NewFeed(terms *Terms, now time.Duration) *Feed { return &Feed{terms: terms, used: now} }

// Inherit allows for leases that another server, or an earlier run of this one, has granted until now.
func (f *Feed) Inherit(now time.Duration) {
	f.End()
	f.inherited, f.used = now+f.terms.Hold, now
}

// Head returns the position after the last change.
func (f *Feed) Head() uint64 { return f.start + uint64(len(f.stream)) }

// Len returns the number of mirrors, with those that are dropped but not yet forgotten.
func (f *Feed) Len() int { return len(f.mirrors) }

// Backlog returns the bytes of changes that are kept.
func (f *Feed) Backlog() int { return len(f.stream) }

// Join adds a mirror whose copy has all changes so far, and returns its position.
func (f *Feed) Join(token string, now time.Duration) uint64 {
	f.mirrors, f.used = append(f.mirrors, mirror{token: token, confirmed: f.Head(), answered: now}), now
	return f.Head()
}

// Follows reports whether a mirror still gets changes.
func (f *Feed) Follows(token string) bool { return f.find(token) != nil }

func (f *Feed) find(token string) *mirror {
	for i := range f.mirrors {
		if m := &f.mirrors[i]; m.token == token && !m.dropped {
			return m
		}
	}
	return nil
}

// Leave forgets a mirror that has stopped using its lease, and reports whether it was known.
func (f *Feed) Leave(token string) bool {
	before := len(f.mirrors)
	f.mirrors = slices.DeleteFunc(f.mirrors, func(m mirror) bool { return m.token == token })
	f.trim()
	return len(f.mirrors) < before
}

// Append adds a change to the stream, after its length. Mirrors that would be too far behind are dropped.
func (f *Feed) Append(change []byte) {
	if room := f.terms.Backlog - len(change) - binary.MaxVarintLen32; len(f.stream) > room {
		f.Shed(room)
	}
	if slices.ContainsFunc(f.mirrors, func(m mirror) bool { return !m.dropped }) {
		f.stream = append(binary.AppendUvarint(f.stream, uint64(len(change))), change...)
	}
}

// Shed drops the mirrors that are more than so many bytes behind.
func (f *Feed) Shed(bytes int) {
	for i := range f.mirrors {
		m := &f.mirrors[i]
		m.dropped = m.dropped || int(f.Head()-m.confirmed) > bytes
	}
	f.trim()
}

// End drops all mirrors, for a change that the stream cannot carry.
func (f *Feed) End() { f.Shed(-1) }

func (f *Feed) trim() {
	oldest := f.Head()
	for i := range f.mirrors {
		if m := &f.mirrors[i]; !m.dropped {
			oldest = min(oldest, m.confirmed)
		}
	}
	if f.stream, f.start = f.stream[oldest-f.start:], oldest; len(f.stream) == 0 {
		f.stream = nil
	}
}

// A Request is a mirror's call for changes.
type Request struct {
	Token string
	// Position is how much it has received. It has applied every whole change in that.
	Position uint64
	Limit    int  // of the reply's bytes
	Lease    bool // it has all of the filter, and wants a lease
}

// A Reply has the stream from the request's position on.
type Reply struct {
	Lease   time.Duration // 0 for none
	Changes []byte
}

// Sync takes a mirror's confirmation and answers it. It returns false if the mirror has to copy again.
func (f *Feed) Sync(r Request, now time.Duration) (Reply, bool) {
	m := f.find(r.Token)
	if m == nil || r.Position < m.confirmed || r.Position > f.Head() {
		return Reply{}, false
	}
	prompt := now-m.answered <= f.terms.Prompt
	if !prompt && m.expiry != 0 {
		m.probation = now + f.terms.Hold // or one that is slow every other time would go on delaying writers
	}
	m.confirmed, f.used = r.Position, now
	f.trim()
	reply := Reply{Changes: f.Read(r, now)}
	if r.Lease && prompt && now >= m.probation && r.Position+uint64(len(reply.Changes)) == f.Head() {
		reply.Lease, m.expiry = f.terms.Lease, now+f.terms.Hold
	}
	return reply, true
}

// Read returns the changes for a request that Sync has taken, and notes that its reply leaves now.
func (f *Feed) Read(r Request, now time.Duration) []byte {
	m := f.find(r.Token)
	if m == nil || r.Position < f.start {
		return nil
	}
	m.answered = now
	changes := f.stream[r.Position-f.start:]
	return changes[:min(len(changes), r.Limit)]
}

// Confirmed returns the position that all mirrors with a lease have reached. Writers need look again only when it changes.
func (f *Feed) Confirmed(now time.Duration) uint64 {
	position := f.Head()
	for i := range f.mirrors {
		if m := &f.mirrors[i]; m.expiry > now && !m.dropped {
			position = min(position, m.confirmed)
		}
	}
	return position
}

// Release returns when a write may be acknowledged, unless mirrors confirm it sooner.
// The head was at position after the write, and since is any time after that.
func (f *Feed) Release(position uint64, since time.Duration) time.Duration {
	at := f.inherited
	for i := range f.mirrors {
		if m := &f.mirrors[i]; m.dropped || m.confirmed < position {
			at = max(at, m.expiry)
		}
	}
	return min(at, since+f.terms.Hold) // a later lease came with the write
}

// Expire forgets the mirrors that are gone, and reports whether the key has been without any for long.
func (f *Feed) Expire(now time.Duration) (unused bool) {
	f.mirrors = slices.DeleteFunc(f.mirrors, func(m mirror) bool {
		return now >= m.expiry && (m.dropped || now-m.answered > f.terms.Idle)
	})
	f.trim()
	return len(f.mirrors) == 0 && now >= f.inherited && now-f.used > f.terms.Idle
}
