package commands

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/bloomd-io/bloomd/internal/budget"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/resp"
)

const (
	// maxDueBytes bounds a client's waiting invalidations, as does their account. Past that, one message invalidates everything.
	maxDueBytes = 1 << 20
	// maxPrefixes bounds a client's prefixes, since every write is compared with each.
	maxPrefixes = 1024
)

// A trackingMode says which keys a client hears about.
type trackingMode string

const (
	trackReads trackingMode = ""       // those that it has read
	optIn      trackingMode = "optin"  // those that it has read after CLIENT CACHING YES
	optOut     trackingMode = "optout" // those that it has read, but not after CLIENT CACHING NO
	broadcast  trackingMode = "bcast"  // all that have one of its prefixes
)

// A tracker collects the invalidations for a client that caches replies.
type tracker struct {
	session     *Session
	mode        trackingMode
	prefixes    []string
	prefixBytes int64
	noLoop      atomic.Bool // the client's own changes are left out
	due         atomic.Bool // set and cleared under mu

	mu      sync.Mutex // guards the rest
	keys    map[string]struct{}
	bytes   int
	account *budget.Account
	all     bool
}

func (t *tracker) Changed(key string, by *keyspace.Session) {
	own := by == t.session.keys
	if own && t.noLoop.Load() {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, known := t.keys[key]; !known && !t.all {
		if t.keys == nil {
			t.keys = map[string]struct{}{}
		}
		t.keys[key] = struct{}{}
		// A key is in the map, then in a list, and then twice in the message.
		if t.bytes += len(key) + wordOverhead; t.bytes > maxDueBytes && len(t.keys) > 1 || !t.account.Resize(3*int64(t.bytes)) {
			t.invalidateAll()
		}
	}
	if !t.due.Swap(true) && !own { // its own connection is about to look
		t.session.client.Wake()
	}
}

func (t *tracker) Flushed() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.invalidateAll()
	if !t.due.Swap(true) {
		t.session.client.Wake()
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
func (s *Session) track(c *command, args [][]byte) {
	if mode := s.tracker.mode; mode != broadcast && s.caching == (mode == optIn) {
		for _, key := range c.keysOf(args) {
			s.keys.Watch(key, s.tracker)
		}
	}
}

func (s *Session) stopTracking() {
	if s.tracker != nil {
		s.engine.options.Keyspace.Unwatch(s.tracker)
		s.tracker.account.Resize(0) // nothing else reaches it any more
		s.tracker, s.caching = nil, false
	}
}

type trackingOptions struct {
	optIn, optOut, broadcast, noLoop bool
	prefixes                         []string
}

func parseTracking(args [][]byte) (options trackingOptions, err error) {
	for ; len(args) > 0; args = args[1:] {
		switch {
		case is(args[0], string(optIn)):
			options.optIn = true
		case is(args[0], string(optOut)):
			options.optOut = true
		case is(args[0], string(broadcast)):
			options.broadcast = true
		case is(args[0], "noloop"):
			options.noLoop = true
		case is(args[0], "redirect") && len(args) > 1:
			args, err = args[1:], errorf("REDIRECT is not supported: use RESP3, which gets invalidations on the same connection")
		case is(args[0], "prefix") && len(args) > 1:
			args = args[1:]
			options.prefixes = append(options.prefixes, string(args[0]))
		default:
			return options, errSyntax
		}
	}
	return options, err
}

// mode returns the mode that the options give a client, whose tracker may be nil.
func (o trackingOptions) mode(t *tracker) (trackingMode, error) {
	const advice = "before disabling tracking for this client, and then re-enabling it with a different mode."
	switch {
	case o.prefixes != nil && !o.broadcast:
		return "", errorf("PREFIX option requires BCAST mode to be enabled")
	case t != nil && o.broadcast != (t.mode == broadcast):
		return "", errorf("You can't switch BCAST mode on/off " + advice)
	case o.broadcast && (o.optIn || o.optOut):
		return "", errorf("OPTIN and OPTOUT are not compatible with BCAST")
	case o.optIn && o.optOut:
		return "", errorf("You can't specify both OPTIN mode and OPTOUT mode")
	case t != nil && (o.optIn && t.mode == optOut || o.optOut && t.mode == optIn):
		return "", errorf("You can't switch OPTIN/OPTOUT mode " + advice)
	case o.broadcast:
		return broadcast, nil
	case o.optIn:
		return optIn, nil
	case o.optOut:
		return optOut, nil
	}
	return trackReads, nil
}

// CLIENT TRACKING ON|OFF [PREFIX prefix [PREFIX prefix ...]] [BCAST] [OPTIN] [OPTOUT] [NOLOOP]
func (s *Session) clientTracking(args [][]byte) error {
	options, err := parseTracking(args[3:])
	switch {
	case is(args[2], "off") && !errors.Is(err, errSyntax): // the options no longer matter
		s.stopTracking()
		return s.okUnless(nil)
	case err != nil:
		return err
	case !is(args[2], "on"):
		return errSyntax
	case !s.reply.RESP3:
		return errorf("tracking needs RESP3, which has invalidation messages: send HELLO 3 first")
	}
	return s.okUnless(s.startTracking(options))
}

func (s *Session) startTracking(options trackingOptions) error {
	t := s.tracker
	mode, err := options.mode(t)
	if err != nil {
		return err
	}
	if t == nil {
		t = &tracker{session: s, account: s.engine.options.Budget.NewAccount(invalidationStep, invalidationEighths)}
	}
	if mode == broadcast && options.prefixes == nil {
		options.prefixes = []string{""}
	}
	if len(t.prefixes)+len(options.prefixes) > maxPrefixes {
		return fmt.Errorf("a client may track at most %d prefixes", maxPrefixes)
	}
	if slices.ContainsFunc(options.prefixes, func(prefix string) bool { return len(prefix) > maxPattern }) {
		return fmt.Errorf("a prefix may have at most %d bytes", maxPattern)
	}
	s.tracker, s.caching, t.mode = t, s.caching && mode == t.mode, mode
	s.engine.options.Keyspace.WatchFlushes(t)
	t.noLoop.Store(options.noLoop)
	for _, prefix := range options.prefixes {
		if !slices.Contains(t.prefixes, prefix) {
			t.prefixes, t.prefixBytes = append(t.prefixes, prefix), t.prefixBytes+int64(len(prefix)+2*stringSize)
			s.engine.options.Keyspace.WatchPrefix(prefix, t)
		}
	}
	return nil
}

// CLIENT CACHING YES|NO
func (s *Session) clientCaching(args [][]byte) error {
	switch yes, no := is(args[2], "yes"), is(args[2], "no"); {
	case s.tracker == nil:
		return errorf("CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled")
	case yes && s.tracker.mode != optIn:
		return errorf("CLIENT CACHING YES is only valid when tracking is enabled in OPTIN mode.")
	case no && s.tracker.mode != optOut:
		return errorf("CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode.")
	case !yes && !no:
		return errSyntax
	}
	s.caching = true
	return s.okUnless(nil)
}

// CLIENT TRACKINGINFO
func (s *Session) clientTrackingInfo([][]byte) error {
	flags, redirect := []string{"off"}, int64(-1)
	var prefixes []string
	if t := s.tracker; t != nil {
		flags, redirect, prefixes = []string{"on"}, 0, slices.Sorted(slices.Values(t.prefixes))
		if t.mode != trackReads {
			flags = append(flags, string(t.mode))
		}
		if s.caching {
			flags = append(flags, map[trackingMode]string{optIn: "caching-yes", optOut: "caching-no"}[t.mode])
		}
		if t.noLoop.Load() {
			flags = append(flags, "noloop")
		}
	}
	s.reply.Map(3)
	s.reply.String("flags")
	s.reply.Set(len(flags))
	for _, flag := range flags {
		s.reply.String(flag)
	}
	s.reply.String("redirect")
	s.reply.Int(redirect)
	s.reply.String("prefixes")
	s.reply.Strings(prefixes)
	return nil
}
