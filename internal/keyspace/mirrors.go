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
	errMirrorMemory   = errors.New("the memory for mirrors is used up")
)

// A mirrorWait is a place in a feed that a write's reply has to wait for.
type mirrorWait struct {
	feed     *feed
	position uint64
}

// awaitLater adds to what AwaitMirrors waits for. s is nil if no client made the change.
func (s *Session) awaitLater(f *feed, position uint64) {
	if s == nil {
		return
	}
	if last := len(s.mirrorWaits) - 1; last >= 0 && s.mirrorWaits[last].feed == f {
		s.mirrorWaits[last].position = max(s.mirrorWaits[last].position, position)
	} else {
		s.mirrorWaits = append(s.mirrorWaits, mirrorWait{f, position})
	}
}

// tellMirrors takes an effectAlter. That is empty if nothing changed, but even
// then the reply speaks of others' changes, as that of an add which answers "seen" does.
func (s *Session) tellMirrors(e *entry, effect []byte) {
	if len(effect) > 0 {
		effect = stackEffects(effect)
	}
	f := s.k.feedOf(e)
	s.awaitLater(f, f.append(effect))
}

// AwaitMirrors waits until no mirror can deny what the writes before the last Commit changed or reported. No lock may be held.
func (s *Session) AwaitMirrors() {
	if len(s.committedWaits) == 0 {
		return
	}
	since := uptime()
	for _, w := range s.committedWaits {
		if waited, timedOut := w.feed.awaitRelease(w.position, since); waited {
			if s.k.mirrored.waits.Add(1); timedOut {
				s.k.mirrored.timeouts.Add(1)
			}
		}
	}
	s.committedWaits = nil
}

// A Mirror is where a copy of a filter begins.
type Mirror struct {
	Token       string
	Position    uint64
	Description []byte // a stack.Description, exactly as of Position
}

// OpenMirror gives a filter a mirror. Its token must not leave before Commit, which makes that fact durable.
func (s *Session) OpenMirror(key []byte) (m Mirror, err error) {
	s.Atomically(func() { m, err = s.openMirror(key) })
	return m, err
}

func (s *Session) openMirror(key []byte) (m Mirror, err error) {
	all := &s.k.mirrored
	if !s.Stays() {
		return m, errSlotChanged
	} else if !s.k.recording {
		return m, errMirrorUnstored
	}
	e, err := s.findWhole(key)
	if err != nil {
		return m, err
	}
	if !e.mirrored {
		if all.names+len(key)+nameBytes > maxMirroredBytes {
			return m, errMirroredKeys
		} else if err := s.logMirrored(name{e.db, e.key}, true); err != nil {
			return m, err
		}
	}
	s.pending = s.k.log.Tail()
	f := s.k.feedOf(e)
	f.update(func(state *lease.Feed) {
		switch state.Expire(uptime()); {
		case state.Len() >= maxMirrors:
			err = errMirrors
		case !all.charge(mirrorBytes):
			err = errMirrorMemory
		default:
			f.charged += mirrorBytes
			m = Mirror{Token: rand.Text(), Description: e.stack.AppendDescription(nil)}
			m.Position = state.Join(m.Token, uptime())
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
}

// SyncMirror is [lease.Feed.Sync]. It waits for a transaction, so that no mirror sees one that is rolled back.
func (s *Session) SyncMirror(key []byte, r lease.Request) (reply lease.Reply, poll *MirrorPoll) {
	s.beginRead()
	defer s.endRead()
	if f := s.findFeed(key); f != nil {
		if reply, ok := f.sync(r); ok {
			return reply, &MirrorPoll{s.k, f, r}
		}
	}
	return reply, nil
}

// Finish comes just before the reply leaves. It returns the changes, for which it waits up to patience. No lock may be held.
func (p *MirrorPoll) Finish(patience time.Duration) []byte {
	if patience > 0 {
		p.feed.awaitChange(p.request, patience)
	}
	p.k.index.RLock()
	defer p.k.index.RUnlock()
	p.feed.mu.Lock()
	defer p.feed.mu.Unlock()
	return p.feed.state.Read(p.request, uptime())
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
