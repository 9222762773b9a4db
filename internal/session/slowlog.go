package session

import (
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// An entry keeps as much of a request as one of Redis does.
	slowWords, slowWordBytes = 32, 128
	// maxSlowBytes bounds the entries, whatever their number may be.
	maxSlowBytes = 16 << 20
	// slowOverhead covers an entry or a word beside its text, in memory and in a reply.
	slowOverhead = 32
)

// SlowLogSettings say which requests a [SlowLog] keeps.
type SlowLogSettings struct {
	SlowerThan int64 // microseconds; negative for none
	MaxLen     int64
}

// DefaultSlowLog has Redis's defaults.
var DefaultSlowLog = SlowLogSettings{SlowerThan: 10_000, MaxLen: 128}

// A SlowEntry is a request that took long. It never changes.
type SlowEntry struct {
	ID         int64
	At         time.Time
	Took       time.Duration
	Words      []string
	Addr, Name string // the client's
}

// Size is more than the entry takes in memory or in a reply.
func (e *SlowEntry) Size() int64 {
	size := 4*slowOverhead + len(e.Addr) + len(e.Name)
	for _, word := range e.Words {
		size += slowOverhead + len(word)
	}
	return int64(size)
}

// waitedFor reports whether e may be slow only because of an earlier entry. All clients
// wait for a slow script or transaction, and their entries must not push out its own.
func (e *SlowEntry) waitedFor(earlier *SlowEntry) bool {
	return e.Took >= exactBelow && e.Took < 2*earlier.Took && e.At.Add(-e.Took).Before(earlier.At)
}

// A SlowLog keeps the latest slow requests. It is safe for concurrent use.
type SlowLog struct {
	slowerThan atomic.Int64

	mu      sync.Mutex // guards the rest
	maxLen  int64
	entries []*SlowEntry // oldest first
	bytes   int64
	nextID  int64
}

// Settings returns the present ones.
func (l *SlowLog) Settings() SlowLogSettings {
	l.mu.Lock()
	defer l.mu.Unlock()
	return SlowLogSettings{l.slowerThan.Load(), l.maxLen}
}

// Configure applies from each client's next batch on.
func (l *SlowLog) Configure(settings SlowLogSettings) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.slowerThan.Store(settings.SlowerThan)
	l.maxLen = settings.MaxLen
	l.trim()
}

func (l *SlowLog) threshold() time.Duration {
	if micros := l.slowerThan.Load(); micros >= 0 && micros < math.MaxInt64/int64(time.Microsecond) {
		return time.Duration(micros) * time.Microsecond
	}
	return math.MaxInt64
}

// trim needs mu held.
func (l *SlowLog) trim() {
	for int64(len(l.entries)) > l.maxLen || l.bytes > maxSlowBytes {
		l.bytes -= l.entries[0].Size()
		l.entries[0], l.entries = nil, l.entries[1:]
	}
}

func (l *SlowLog) add(entry *SlowEntry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.maxLen > 0 && int64(len(l.entries)) == l.maxLen && entry.waitedFor(l.entries[0]) {
		l.nextID++
		return
	}
	entry.ID = l.nextID
	l.entries, l.bytes, l.nextID = append(l.entries, entry), l.bytes+entry.Size(), l.nextID+1
	l.trim()
}

// Latest returns at most n entries, newest first.
func (l *SlowLog) Latest(n int) []*SlowEntry {
	l.mu.Lock()
	defer l.mu.Unlock()
	latest := slices.Clone(l.entries[max(len(l.entries)-n, 0):])
	slices.Reverse(latest)
	return latest
}

// Len returns the number of entries.
func (l *SlowLog) Len() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.entries)
}

// Reset drops the entries. Their numbers go on.
func (l *SlowLog) Reset() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries, l.bytes = nil, 0
}

// total returns how many entries there have been.
func (l *SlowLog) total() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return uint64(l.nextID)
}

// logSlow logs the first of some requests that were timed together.
func (s *Session) logSlow(c *Command, args [][]byte, requests int, took time.Duration) {
	kept := len(args)
	if kept > slowWords {
		kept = slowWords - 1
	}
	words := make([]string, 0, kept+2)
	for i := range kept {
		word := c.shownWord(args, i)
		if more := len(word) - slowWordBytes; more > 0 {
			word = fmt.Appendf(slices.Clip(word[:slowWordBytes]), moreBytes, more)
		}
		words = append(words, string(word))
	}
	if kept < len(args) {
		words = append(words, fmt.Sprintf(moreArguments, len(args)-kept))
	}
	if requests > 1 {
		words = append(words, fmt.Sprintf("... (%d more commands)", requests-1))
	}
	s.Engine.SlowLog.add(&SlowEntry{At: time.Now(), Took: took, Words: words, Addr: s.Addr(), Name: s.shown.Labels[ClientName]})
}

// What stands for the rest of a word and of a request, as in Redis's slow log.
const moreBytes, moreArguments = "... (%d more bytes)", "... (%d more arguments)"
