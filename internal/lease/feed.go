// Package lease decides when a mirror may answer by itself, and when a write to its key may be acknowledged.
// It has no sockets, locks or clocks, so that it can be simulated. docs/mirror-protocol.md has the protocol.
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
// Times are readings of the server's monotonic clock.
type Feed struct {
	terms     *Terms
	mirrors   []mirror
	stream    stream
	rounds    rounds
	inherited time.Duration
	used      time.Duration
}

type mirror struct {
	token     string
	client    Client
	confirmed uint64
	sent      uint64        // where its last reply ended
	dropped   bool          // it gets no more changes, and is kept only for its lease
	expiry    time.Duration // of its lease; 0 if it has never had one
	answered  time.Duration
	probation time.Duration // until when it gets no lease
	stalls    uint8         // in which it has held up writers, of late
	reported  time.Duration // the last expiry that Lapsed has told of
}

// A Client is who has opened a mirror.
type Client struct{ Addr, User string }

const (
	// Each stall but the first doubles a mirror's probation, up to maxDoublings times.
	maxDoublings = 5
	// stallMemory is after how many times Terms.Idle without a probation a mirror's stalls are forgotten.
	stallMemory = 6
)

// NewFeed returns the feed of a key that has had no mirrors.
func NewFeed(terms *Terms, now time.Duration) *Feed { return &Feed{terms: terms, used: now} }

// Inherit allows for leases that another server, or an earlier run of this one, has granted until now.
func (f *Feed) Inherit(now time.Duration) {
	f.End()
	f.inherited, f.used = now+f.terms.Hold, now
}

// Head returns the position after the last change.
func (f *Feed) Head() uint64 { return f.stream.head() }

// Len returns the number of mirrors, with those that are dropped but not yet forgotten.
func (f *Feed) Len() int { return len(f.mirrors) }

// Leases returns the number of mirrors that a write may have to wait for.
func (f *Feed) Leases(now time.Duration) (n int) {
	for i := range f.mirrors {
		if f.mirrors[i].expiry > now {
			n++
		}
	}
	return n
}

// Backlog returns the bytes of changes that are kept.
func (f *Feed) Backlog() int { return int(f.Head() - f.stream.oldest) }

// Memory returns the bytes that the changes take, with the room for more.
func (f *Feed) Memory() int { return cap(f.stream.buffer) }

// Shrink gives up the room for more changes.
func (f *Feed) Shrink() { f.stream.shrink() }

// Join adds a mirror whose copy has all changes so far, and returns its position.
func (f *Feed) Join(token string, client Client, now time.Duration) uint64 {
	f.mirrors, f.used = append(f.mirrors, mirror{token: token, client: client, confirmed: f.Head(), answered: now}), now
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
	if room := f.terms.Backlog - len(change) - binary.MaxVarintLen32; f.Backlog() > room {
		f.Shed(room)
	}
	if slices.ContainsFunc(f.mirrors, func(m mirror) bool { return !m.dropped }) {
		f.stream.append(change)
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
	f.stream.trim(oldest)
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
	Changes []byte        // valid until the feed changes
}

// Sync takes a mirror's confirmation, and returns the lease that its reply is to have, or 0.
// It returns false if the mirror has to copy again.
func (f *Feed) Sync(r Request, now time.Duration) (lease time.Duration, ok bool) {
	m := f.find(r.Token)
	if m == nil || r.Position < m.confirmed || r.Position > f.Head() {
		return 0, false
	}
	prompt := now-m.answered <= f.terms.Prompt && r.Position >= m.sent
	if !prompt && m.expiry != 0 {
		f.putOnProbation(m, now)
	}
	m.confirmed, f.used = r.Position, now
	f.trim()
	if r.Lease && prompt && now >= m.probation && f.Head()-r.Position <= uint64(r.Limit) {
		lease, m.expiry = f.terms.Lease, now+f.terms.Hold
	}
	return lease, true
}

// putOnProbation is for a mirror that is late. One that is so every other time would otherwise go on delaying writers.
func (f *Feed) putOnProbation(m *mirror, now time.Duration) {
	if now-m.probation > stallMemory*f.terms.Idle {
		m.stalls = 0
	}
	if min(now, m.expiry)-m.answered > f.terms.Hold/2 && m.confirmed < f.Head() {
		m.stalls = min(m.stalls+1, 1+maxDoublings)
	}
	m.probation = now + f.terms.Hold<<(max(m.stalls, 1)-1)
}

// Read returns the changes for a request that Sync has taken, and notes that its reply leaves now.
// It returns false if the mirror has to copy again. The lease must then not leave, since it would lack changes.
func (f *Feed) Read(r Request, now time.Duration) (changes []byte, ok bool) {
	m := f.find(r.Token)
	if m == nil || r.Position < m.confirmed {
		return nil, false
	}
	changes = f.stream.from(r.Position)
	changes = changes[:min(len(changes), r.Limit)]
	m.answered, m.sent = now, r.Position+uint64(len(changes))
	return changes, true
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

// Wait returns 0 if a write may be acknowledged, and otherwise the time until the first of the leases in its way ends.
// The head was at position after the write, and since is any time after that.
func (f *Feed) Wait(position uint64, since, now time.Duration) time.Duration {
	left, blocked := since+f.terms.Hold-now, false // a later lease came with the write
	block := func(until time.Duration) {
		if until > now {
			left, blocked = min(left, until-now), true
		}
	}
	block(f.inherited)
	for i := range f.mirrors {
		if m := &f.mirrors[i]; m.lacks(position) {
			block(m.expiry)
		}
	}
	if !blocked {
		return 0
	}
	return max(left, 0)
}

// Lapsed is for a write that need wait no longer. It reports whether that is because a
// lease has run out, and returns the mirrors of such leases unless it has done so before.
func (f *Feed) Lapsed(position uint64, since time.Duration) (lapsed bool, clients []Client) {
	for i := range f.mirrors {
		if m := &f.mirrors[i]; m.lacks(position) && since < m.expiry {
			if lapsed = true; m.reported != m.expiry {
				m.reported, clients = m.expiry, append(clients, m.client)
			}
		}
	}
	return lapsed || since < f.inherited, clients
}

func (m *mirror) lacks(position uint64) bool { return m.dropped || m.confirmed < position }

// Expire forgets the mirrors that are gone, and reports whether the key has been without any for long.
func (f *Feed) Expire(now time.Duration) (unused bool) {
	f.mirrors = slices.DeleteFunc(f.mirrors, func(m mirror) bool {
		return now >= m.expiry && (m.dropped || now-m.answered > f.terms.Idle)
	})
	if f.trim(); f.Backlog() == 0 {
		f.Shrink()
	}
	return len(f.mirrors) == 0 && now >= f.inherited && now-f.used > f.terms.Idle
}
