package acl

import (
	"slices"
	"sync"
	"time"
)

const (
	maxLogEntries = 128
	// A denial is counted in the entry of the same one, if that is among the latest and recent enough.
	groupedEntries = 10
	groupedWithin  = time.Minute
)

// A Reason says what was refused.
type Reason string

// The reasons, as ACL LOG has them.
const (
	ReasonAuth    Reason = "auth"
	ReasonCommand Reason = "command"
	ReasonKey     Reason = "key"
)

// A Denial is a refused login or request, in the terms of ACL LOG.
type Denial struct {
	Reason  Reason
	Context string // toplevel, multi or lua
	Object  string // the command or the key
	User    string
}

// String says why a request is refused, in Redis's words.
func (d Denial) String() string {
	if d.Reason == ReasonKey {
		return "User " + d.User + " has no permissions to access the '" + d.Object + "' key"
	}
	return "User " + d.User + " has no permissions to run the '" + d.Object + "' command"
}

// A LogEntry counts equal denials.
type LogEntry struct {
	Denial
	ID, Count        int64
	Client           string // the latest, as in CLIENT LIST
	Created, Updated time.Time
}

// A Log keeps the latest denials. Its zero value is empty.
type Log struct {
	mu      sync.Mutex
	entries []LogEntry // the latest first
	nextID  int64
}

// Add notes a denial.
func (l *Log) Add(denial Denial, client string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	entry := LogEntry{Denial: denial, ID: l.nextID, Created: now}
	if i := slices.IndexFunc(l.entries[:min(len(l.entries), groupedEntries)], func(e LogEntry) bool {
		return e.Denial == denial && now.Sub(e.Updated) <= groupedWithin
	}); i >= 0 {
		entry = l.entries[i]
		l.entries = slices.Delete(l.entries, i, i+1)
	} else {
		l.nextID++
	}
	entry.Count, entry.Client, entry.Updated = entry.Count+1, client, now
	l.entries = slices.Insert(l.entries[:min(len(l.entries), maxLogEntries-1)], 0, entry)
}

// Latest returns up to n entries, the latest first.
func (l *Log) Latest(n int) []LogEntry {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.entries[:min(len(l.entries), n)])
}

// Reset forgets the entries.
func (l *Log) Reset() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries = nil
}
