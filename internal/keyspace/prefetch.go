package keyspace

import "github.com/bloomd-io/bloomd/internal/stack"

// MaxHints is how many hints [Session.Prefetch] heeds.
const MaxHints = 72

// A Hint names an item that is about to be looked up or added.
type Hint struct{ Key, Item []byte }

// Prefetch brings into the processor's caches what the hinted calls will read.
//
// Each call alone would wait for its entry, then its layer, then its bits. Taking
// each of those steps for all hints before the next lets the waits overlap.
func (s *Session) Prefetch(hints []Hint) {
	s.beginRead()
	defer s.endRead()
	hints = hints[:min(len(hints), MaxHints)]
	var entries [MaxHints]*entry
	var levels [MaxHints]*stack.Level
	byKey := s.k.databases[s.db].byKey
	for i, hint := range hints {
		if i > 0 && string(hint.Key) == string(hints[i-1].Key) {
			entries[i] = entries[i-1]
		} else {
			entries[i] = byKey[string(hint.Key)]
		}
	}
	for i, e := range entries[:len(hints)] {
		if e != nil {
			levels[i] = e.stack.Newest()
		}
	}
	for i, level := range levels[:len(hints)] {
		// A small filter that is asked again and again is in the caches already.
		if level != nil && !level.Large() && i > 0 && entries[i] == entries[i-1] {
			levels[i] = nil
		}
	}
	for i, level := range levels[:len(hints)] {
		if level != nil {
			level.PrefetchItem(hints[i].Item)
		}
	}
}
