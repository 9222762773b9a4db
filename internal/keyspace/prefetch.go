package keyspace

import (
	"bytes"

	"github.com/bloomd-io/bloomd/internal/filter/layer"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
)

// MaxHints is how many hints [Session.Prefetch] heeds.
const MaxHints = 72

// A Hint names an item that is about to be looked up or added.
type Hint struct {
	Key, Item []byte
	entry     *entry // what Prefetch found
}

// Expect says that the next call is probably the hinted one, which then need not search for its key again.
func (s *Session) Expect(hint *Hint) {
	if hint.entry != nil {
		s.recent = hint.entry
	}
}

// Prefetch brings into the processor's caches what the hinted calls will read.
//
// Each call alone would wait for its cell, then its entry, its layer and its bits.
// Taking each of those steps for all hints before the next lets the waits overlap.
func (s *Session) Prefetch(hints []Hint) {
	s.beginRead()
	defer s.endRead()
	db, n := &s.k.databases[s.db], min(len(hints), MaxHints)
	if n == 0 || len(db.entries) == 0 || prefetchOneKey(db, hints[:n]) {
		return
	}
	var (
		hashes, rows [MaxHints]uint32
		entries      [MaxHints]*entry
		levels       [MaxHints]*stack.Level
	)
	for i := range n {
		hashes[i] = hashKey(layer.Text(hints[i].Key))
	}
	for i := range n {
		rows[i] = db.cells[db.home(hashes[i])].next
	}
	for i := range n {
		if rows[i] != 0 {
			rows[i] = db.guess(hashes[i])
		}
	}
	for i := range n {
		if rows[i] != 0 {
			entries[i] = db.entries[rows[i]-1]
		}
	}
	for i, e := range entries[:n] {
		if e != nil && e.key == string(hints[i].Key) {
			hints[i].entry, levels[i] = e, e.stack.Newest()
		}
	}
	for i, level := range levels[:n] {
		// A small filter that is asked again and again is in the caches already.
		if level != nil && !level.Large() && i > 0 && entries[i] == entries[i-1] {
			levels[i] = nil
		}
	}
	for i, level := range levels[:n] {
		if level != nil {
			level.PrefetchItem(hints[i].Item)
		}
	}
}

// prefetchOneKey is Prefetch for the usual pipeline, whose hints all have the same key. It reports whether they do.
func prefetchOneKey(db *database, hints []Hint) bool {
	var items [MaxHints][]byte
	for i, hint := range hints {
		if items[i] = hint.Item; !bytes.Equal(hint.Key, hints[0].Key) {
			return false
		}
	}
	if e := db.get(layer.Text(hints[0].Key)); e != nil {
		stack.Prefetch(&e.stack, items[:len(hints)])
	}
	return true
}
