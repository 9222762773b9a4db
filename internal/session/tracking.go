package session

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/bloomd-io/bloomd/internal/acl"
	"github.com/bloomd-io/bloomd/internal/budget"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/resp"
)

// maxDueBytes bounds a client's waiting invalidations, as does their account. Past that, one message invalidates everything.
const maxDueBytes = 1 << 20

// A TrackingMode says which keys a client hears about.
type TrackingMode string

// The modes of tracking.
const (
	TrackReads TrackingMode = ""       // those that it has read
	OptIn      TrackingMode = "optin"  // those that it has read after CLIENT CACHING YES
	OptOut     TrackingMode = "optout" // those that it has read, but not after CLIENT CACHING NO
	Broadcast  TrackingMode = "bcast"  // all that have one of its prefixes
)

// A tracker collects the invalidations for a client that caches replies.
type tracker struct {
	session     *Session
	mode        TrackingMode
	prefixes    []string
	prefixBytes int64
	noLoop      atomic.Bool // the client's own changes are left out
	due         atomic.Bool // set and cleared under mu

	mu       sync.Mutex // guards the rest
	keys     map[string]struct{}
	bytes    int
	account  *budget.Account
	all      bool
	cachedAs *acl.User // the rules under which the client's cache was last empty
}

func (t *tracker) Changed(key string, by *keyspace.Session) {
	own := by == t.session.Keys
	if own && t.noLoop.Load() {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if user := t.session.Account().User(); !user.Sees(key) {
		if user == t.cachedAs {
			return
		}
		t.cachedAs = user
		t.invalidateAll() // the client may have cached the key under earlier rules
	}
	if _, known := t.keys[key]; !known && !t.all {
		if t.keys == nil {
			t.keys = map[string]struct{}{}
		}
		t.keys[key] = struct{}{}
		// A key is in the map, then in a list, and then twice in the message.
		if t.bytes += len(key) + resp.WordSize; t.bytes > maxDueBytes && len(t.keys) > 1 || !t.account.Resize(3*int64(t.bytes)) {
			t.invalidateAll()
		}
	}
	if !t.due.Swap(true) && !own { // after its own write, the connection looks anyway
		t.session.Client.Wake()
	}
}

func (t *tracker) Flushed() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.invalidateAll()
	if !t.due.Swap(true) {
		t.session.Client.Wake()
	}
}

// invalidateAll needs mu held.
func (t *tracker) invalidateAll() {
	t.keys, t.bytes, t.all = nil, 0, true
	t.account.Resize(0)
}

// AppendPushes appends the invalidations that are due. They must be sent after
// all replies so far: one that overtook its read would leave that cached for good.
func (s *Session) AppendPushes(out []byte) []byte {
	t := s.tracker
	if t == nil || !t.due.Load() {
		return out
	}
	t.mu.Lock()
	keys, all := t.keys, t.all
	t.keys, t.bytes, t.all = nil, 0, false
	t.account.Resize(0)
	t.due.Store(false)
	t.mu.Unlock()

	push := resp.Writer{Buffer: out, RESP3: true}
	push.Push(2)
	push.String("invalidate")
	if all {
		push.Null()
	} else {
		push.Strings(slices.Sorted(maps.Keys(keys)))
	}
	return push.Buffer
}

// track watches the keys of a read, if the client may cache its reply. It must come before the read.
func (s *Session) track(c *Command, args [][]byte) {
	if s.tracksNext() {
		for _, key := range c.KeysOf(args) {
			s.Keys.Watch(key, s.tracker)
		}
	}
}

// tracksNext reports whether the keys that the running request reads are to be watched.
func (s *Session) tracksNext() bool {
	return s.tracker != nil && s.tracker.mode != Broadcast && s.caching == (s.tracker.mode == OptIn)
}

// StopTracking ends the invalidation messages.
func (s *Session) StopTracking() {
	if s.tracker != nil {
		s.Engine.Options.Keyspace.Unwatch(s.tracker)
		s.tracker.account.Resize(0) // nothing else reaches it any more
		s.tracker, s.caching = nil, false
	}
}

// Tracking describes which invalidations a client gets.
type Tracking struct {
	On       bool
	Mode     TrackingMode
	Prefixes []string
	NoLoop   bool // the client's own changes are left out
	Caching  bool // CLIENT CACHING applies to the next command
}

// Tracking returns the session's, whose prefixes the caller must not change.
func (s *Session) Tracking() Tracking {
	t := s.tracker
	if t == nil {
		return Tracking{}
	}
	return Tracking{On: true, Mode: t.mode, Prefixes: t.prefixes, NoLoop: t.noLoop.Load(), Caching: s.caching}
}

// StartTracking starts the invalidation messages, or adds prefixes to them.
func (s *Session) StartTracking(mode TrackingMode, prefixes []string, noLoop bool) {
	t := s.tracker
	if t == nil {
		t = &tracker{session: s, cachedAs: s.user, account: s.Engine.Options.Budget.NewAccount(invalidationStep, invalidationEighths)}
	}
	s.tracker, s.caching, t.mode = t, s.caching && mode == t.mode, mode
	s.Engine.Options.Keyspace.WatchFlushes(t)
	t.noLoop.Store(noLoop)
	for _, prefix := range prefixes {
		if !slices.Contains(t.prefixes, prefix) {
			t.prefixes, t.prefixBytes = append(t.prefixes, prefix), t.prefixBytes+int64(len(prefix)+2*StringSize)
			s.Engine.Options.Keyspace.WatchPrefix(prefix, t)
		}
	}
}

// SetCaching makes the next command or transaction an exception to the mode OptIn or OptOut.
func (s *Session) SetCaching() { s.caching = true }

// endCaching is called after each request, even a refused one. The exception lasts
// only through a transaction, and past CLIENT CACHING itself. c may be nil.
func (s *Session) endCaching(c *Command) {
	s.caching = s.transaction != nil || c != nil && c.Is(Caches)
}
