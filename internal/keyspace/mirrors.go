package keyspace

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/bloomd-io/bloomd/internal/lease"
)

// maxMirrors is the most that one key may have.
const maxMirrors = 1024

var (
	errMirrorUnstored = errors.New("mirrors need a server with a data directory, which remembers their leases across a restart")
	errMirroredKeys   = fmt.Errorf("too many keys have mirrors (their names may take %d bytes)", maxMirroredBytes)
	errMirrors        = fmt.Errorf("too many mirrors (a key may have %d)", maxMirrors)
	errFirstMirror    = errors.New("the key is not yet logged as mirrored")
	errMirrorMemory   = errors.New("the memory for mirrors is used up")
)

// mirrorWaits are the places in feeds that the replies of a batch have to wait for.
type mirrorWaits struct {
	positions map[*feed]uint64
	committed bool
	began     bool          // since is set
	since     time.Duration // when the wait began, which is after the commit
	waited    bool
	timedOut  bool
}

// fewFeeds is the largest map of positions that a session keeps between batches.
const fewFeeds = 8

func (w *mirrorWaits) reset() {
	if len(w.positions) > fewFeeds {
		w.positions = nil
	}
	clear(w.positions)
	*w = mirrorWaits{positions: w.positions}
}

// commit ends a batch, and forgets the one before if that was never awaited.
func (w *mirrorWaits) commit() {
	if w.committed {
		w.reset()
	}
	w.committed = len(w.positions) > 0
}

// awaitLater adds to what AwaitMirrors waits for. s is nil if no client made the change.
func (s *Session) awaitLater(f *feed, position uint64) {
	if s == nil {
		return
	}
	w := &s.mirrorWaits
	if w.committed {
		w.reset()
	}
	if w.positions == nil {
		w.positions = map[*feed]uint64{}
	}
	w.positions[f] = max(w.positions[f], position)
}

// tellMirrors appends an effectAlter to the entry's feed. If nothing changed, the effect is empty and the reply
// still waits: an add that answers "seen" acknowledges an item that mirrors may not have received yet.
func (s *Session) tellMirrors(e *entry, effect []byte) {
	if len(effect) > 0 {
		effect = stackEffects(effect)
	}
	if f := s.k.feedOf(e); f != nil {
		_, again := s.mirrorWaits.positions[f]
		s.awaitLater(f, f.append(&e.stack, effect, !again))
	}
}

// AwaitMirrors waits until no mirror can deny what the writes before the last Commit changed or reported.
// It returns false if that takes longer than timeout, and may then be called again. No lock may be held.
func (s *Session) AwaitMirrors(timeout time.Duration) (released bool) {
	return !s.mirrorWaits.committed || s.mirrorWaits.await(&s.k.mirrored, timeout)
}

// Forever is a timeout that is longer than any wait for mirrors.
const Forever = time.Hour

func (w *mirrorWaits) await(all *mirrored, timeout time.Duration) (released bool) {
	start := all.now()
	if !w.began {
		w.began, w.since = true, start
	}
	for f, position := range w.positions {
		released, waited := f.awaitRelease(position, w.since, start+timeout)
		if w.waited = w.waited || waited; !released {
			return false
		}
		w.timedOut = w.waited && f.reportLapsed(position, w.since) || w.timedOut
	}
	if w.waited {
		all.waits.Add(1)
		all.waitTime.Add(int64(all.now() - w.since))
	}
	if w.timedOut {
		all.timeouts.Add(1)
	}
	w.reset()
	return true
}

// A Mirror is where a copy of a filter begins.
type Mirror struct {
	Token       string
	Position    uint64
	Description []byte // a stack.Description, exactly as of Position
}

// OpenMirror gives a filter a mirror. Its token must not leave before Commit, which makes that fact durable.
func (s *Session) OpenMirror(key []byte, client lease.Client) (m Mirror, err error) {
	if !s.k.recording {
		return m, errMirrorUnstored
	}
	// Lock out other writers only to log a key's first mirror: the mirrors of a missing key keep retrying.
	s.k.writers.RLock()
	m, err = s.openMirror(key, client)
	s.k.writers.RUnlock()
	if errors.Is(err, errFirstMirror) {
		s.Atomically(func() { m, err = s.openMirror(key, client) })
	}
	return m, err
}

// openMirror needs writers held.
func (s *Session) openMirror(key []byte, client lease.Client) (m Mirror, err error) {
	all := &s.k.mirrored
	if !s.Stays() {
		return m, errSlotChanged
	}
	e, err := s.findWhole(key)
	switch {
	case err != nil || e.mirrored:
	case all.names+len(key)+nameBytes > maxMirroredBytes:
		err = errMirroredKeys
	case !s.atomic:
		err = errFirstMirror
	default:
		err = s.logMirrored(name{e.db, e.key}, true)
	}
	if err != nil {
		return m, err
	}
	s.pending = s.k.log.Tail()
	e.mu.Lock()
	defer e.mu.Unlock()
	f := s.k.feedOf(e)
	f.update(func(state *lease.Feed) {
		switch state.Expire(all.now()); {
		case state.Len() >= maxMirrors:
			err = errMirrors
		case !all.charge(mirrorBytes):
			err = errMirrorMemory
		default:
			f.charged += mirrorBytes
			m = Mirror{Token: rand.Text(), Description: e.stack.AppendDescription(nil)}
			m.Position = state.Join(m.Token, client, all.now())
		}
	})
	return m, err
}

// findFeed needs index held.
func (s *Session) findFeed(key []byte) *feed { return s.k.mirrored.feeds[name{s.db, string(key)}] }

// ReadMirror returns up to size bytes of a layer, without the zeros at their end. A layer that a window has
// retired has none. It returns false if the mirror has to copy again.
func (s *Session) ReadMirror(key []byte, token string, layer, offset uint64, size int) (bits []byte, ok bool) {
	s.beginRead()
	defer s.endRead()
	e, f := s.find(key), s.findFeed(key)
	if e == nil || f == nil {
		return nil, false
	}
	f.mu.Lock()
	ok = f.state.Follows(token)
	f.mu.Unlock()
	if level := e.stack.Level(layer); ok && level != nil && offset < level.Shape().Bytes {
		bits = make([]byte, min(uint64(size), level.Shape().Bytes-offset))
		level.Read(bits, offset)
	}
	return bytes.TrimRight(bits, "\x00"), ok
}

// A MirrorPoll is a request for changes whose reply has not left yet.
type MirrorPoll struct {
	k       *Keyspace
	feed    *feed
	request lease.Request
	lease   time.Duration
}

// SyncMirror is [lease.Feed.Sync]. It returns nil if the mirror has to copy again.
func (s *Session) SyncMirror(key []byte, r lease.Request) *MirrorPoll {
	s.beginRead()
	defer s.endRead()
	if f := s.findFeed(key); f != nil {
		if granted, ok := f.sync(r); ok {
			return &MirrorPoll{s.k, f, r, granted}
		}
	}
	return nil
}

// Finish comes just before the reply leaves. It waits up to timeout for a round of changes, and passes the reply
// to send, which must copy it. It returns false instead if the mirror has to copy again. No lock may be held.
func (p *MirrorPoll) Finish(timeout time.Duration, send func(lease.Reply)) bool {
	f := p.feed
	f.awaitRound(p.request, timeout)
	p.k.index.RLock() // so that no mirror sees a transaction that is rolled back
	defer p.k.index.RUnlock()
	f.mu.Lock()
	defer f.mu.Unlock()
	changes, ok := f.state.Read(p.request, f.all.now())
	if ok {
		send(lease.Reply{Lease: p.lease, Changes: changes})
	}
	return ok
}

// CloseMirror forgets a mirror that has stopped using its lease, and reports whether it was known.
func (s *Session) CloseMirror(key []byte, token string) (known bool) {
	s.beginRead()
	defer s.endRead()
	if f := s.findFeed(key); f != nil {
		f.update(func(state *lease.Feed) { known = state.Leave(token) })
	}
	return known
}
