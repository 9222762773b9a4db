package keyspace

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

const (
	// maxWatchedBytes bounds the memory of watches, as their account does too. Past that, some watches
	// end with a change that did not happen, which costs a client a lookup or a retry.
	maxWatchedBytes = 256 << 20
	watchOverhead   = 384
	// watchesKept is the bytes of ended watches below which the maps are not worth compacting.
	watchesKept = 1 << 20
)

// A Watcher hears of changes, for WATCH and for client-side caching. It is called
// under locks, from any goroutine, and should only set a flag or queue a message.
type Watcher interface {
	// Changed names the session that made the change, or nil if none of a client did.
	Changed(key string, by *Session)
	Flushed()
}

// An Account is charged for the memory of watches, or of mirrors.
type Account interface {
	// Resize sets the total, and reports false if there is no room for it.
	Resize(bytes int64) bool
}

// ChargeWatchesTo must come before the first watch.
func (k *Keyspace) ChargeWatchesTo(account Account) {
	k.watchers.mu.Lock()
	defer k.watchers.unlock()
	k.watchers.account = account
}

func (n name) watchBytes() int { return len(n.key) + watchOverhead }

type prefixWatch struct {
	prefix  string
	watcher Watcher
}

// A relation is a map to sets, which drops a set when it is empty.
type relation[K, V comparable] map[K]map[V]struct{}

func (r relation[K, V]) add(key K, value V) {
	if r[key] == nil {
		r[key] = map[V]struct{}{}
	}
	r[key][value] = struct{}{}
}

func (r relation[K, V]) remove(key K, value V) {
	if delete(r[key], value); len(r[key]) == 0 {
		delete(r, key)
	}
}

// compact returns a copy, since a map keeps the size that it has once had.
func (r relation[K, V]) compact() relation[K, V] {
	compacted := make(relation[K, V], len(r))
	for key, values := range r {
		compacted[key] = maps.Collect(maps.All(values))
	}
	return compacted
}

type watchers struct {
	active atomic.Bool // there is a watch. Without one, a write only reads this flag

	mu        sync.Mutex
	byName    relation[name, Watcher]
	byWatcher relation[Watcher, name]
	bytes     int
	peak      int     // of bytes, since the maps were made
	account   Account // nil if there is none
	prefixes  []prefixWatch
	ofFlushes map[Watcher]bool
}

// Watch tells w once of the next change to key, and reports whether it was not watching it already.
// Call it before reading the key, or a change may fall between.
func (s *Session) Watch(key []byte, w Watcher) bool {
	all := &s.k.watchers
	all.mu.Lock()
	defer all.unlock()
	if all.byName == nil {
		all.byName, all.byWatcher = relation[name, Watcher]{}, relation[Watcher, name]{}
	}
	watched := name{s.db, string(key)}
	if _, known := all.byName[watched][w]; known {
		return false
	}
	if !all.makeRoom(watched.watchBytes()) {
		w.Changed(watched.key, nil)
		return true
	}
	all.byName.add(watched, w)
	all.byWatcher.add(w, watched)
	all.bytes += watched.watchBytes()
	return true
}

// makeRoom ends other watches as far as it must, but not for a key that is longer than all of theirs together.
func (all *watchers) makeRoom(cost int) bool {
	fits := func() bool {
		return all.bytes+cost <= maxWatchedBytes && (all.account == nil || all.account.Resize(int64(all.bytes+cost)))
	}
	if fits() {
		return true
	}
	for victim := range all.byName {
		if cost > all.bytes {
			break
		}
		if all.fire(victim, nil); fits() {
			return true
		}
	}
	return false
}

// WatchPrefix tells w of every change to a key with a prefix, in any database, until Unwatch.
func (k *Keyspace) WatchPrefix(prefix string, w Watcher) {
	k.watchers.mu.Lock()
	defer k.watchers.unlock()
	k.watchers.prefixes = append(k.watchers.prefixes, prefixWatch{prefix, w})
}

// WatchFlushes tells w of every flush, whichever keys it deletes, until Unwatch. A flush ends its watches of keys.
func (k *Keyspace) WatchFlushes(w Watcher) {
	k.watchers.mu.Lock()
	defer k.watchers.unlock()
	if k.watchers.ofFlushes == nil {
		k.watchers.ofFlushes = map[Watcher]bool{}
	}
	k.watchers.ofFlushes[w] = true
}

// Unwatch ends all of w's watches.
func (k *Keyspace) Unwatch(w Watcher) {
	all := &k.watchers
	all.mu.Lock()
	defer all.unlock()
	for watched := range all.byWatcher[w] {
		all.forget(watched, w)
	}
	delete(all.ofFlushes, w)
	all.prefixes = slices.DeleteFunc(all.prefixes, func(watch prefixWatch) bool { return watch.watcher == w })
}

// FlushWatchers tells every watcher to assume that everything has changed, as when changes may have been missed.
func (k *Keyspace) FlushWatchers() { k.watchers.flushed(func(name) bool { return true }) }

// announceFlush must come before the flush of a database, or of allDatabases. The flush does not count as a change to a missing key.
func (k *Keyspace) announceFlush(which uint8) {
	k.watchers.flushed(func(watched name) bool {
		return flushes(which, watched.db) && k.databases[watched.db].get(watched.key) != nil
	})
}

// unlock brings the account and the active flag up to date, compacts the maps if most watches have ended, and releases mu.
func (all *watchers) unlock() {
	if all.peak = max(all.peak, all.bytes); all.peak > 4*all.bytes+watchesKept {
		all.byName, all.byWatcher, all.peak = all.byName.compact(), all.byWatcher.compact(), all.bytes
	}
	if all.account != nil {
		all.account.Resize(int64(all.bytes))
	}
	all.active.Store(len(all.byName) > 0 || len(all.prefixes) > 0)
	all.mu.Unlock()
}

func (all *watchers) forget(watched name, w Watcher) {
	all.byName.remove(watched, w)
	all.byWatcher.remove(w, watched)
	all.bytes -= watched.watchBytes()
}

func (all *watchers) fire(watched name, by *Session) {
	for w := range all.byName[watched] {
		all.forget(watched, w)
		w.Changed(watched.key, by)
	}
}

func (all *watchers) changed(db uint8, key string, by *Session) {
	if !all.active.Load() {
		return
	}
	all.mu.Lock()
	defer all.unlock()
	all.fire(name{db, key}, by)
	for _, watch := range all.prefixes {
		if strings.HasPrefix(key, watch.prefix) {
			watch.watcher.Changed(key, by)
		}
	}
}

// flushed tells each watcher of flushes, of a prefix or of an affected key, once.
func (all *watchers) flushed(affected func(name) bool) {
	all.mu.Lock()
	defer all.unlock()
	concerned := map[Watcher]bool{}
	maps.Copy(concerned, all.ofFlushes)
	for watched, ofName := range all.byName {
		changes := affected(watched)
		for w := range ofName {
			if changes || all.ofFlushes[w] {
				all.forget(watched, w)
				concerned[w] = true
			}
		}
	}
	for _, watch := range all.prefixes {
		concerned[watch.watcher] = true
	}
	for w := range concerned {
		w.Flushed()
	}
}
