package keyspace

import "github.com/bloomd-io/bloomd/internal/wire"

// Exists reports whether a key has a filter.
func (s *Session) Exists(key []byte) bool {
	s.beginRead()
	defer s.endRead()
	return s.find(key) != nil
}

// Existing returns how many of the keys have a filter, all at one moment.
func (s *Session) Existing(keys [][]byte) (n int) {
	s.beginRead()
	defer s.endRead()
	for _, key := range keys {
		if s.find(key) != nil {
			n++
		}
	}
	return n
}

// Len returns the number of keys in the database.
func (s *Session) Len() int {
	s.beginRead()
	defer s.endRead()
	return s.k.databases[s.db].len()
}

// Scan visits about count keys, from cursor 0 or from the one that it returned
// last, and returns 0 at the end. A key that exists throughout is visited once,
// whichever nodes and processes the calls go to. visit must not use the keyspace.
func (s *Session) Scan(cursor uint64, count int, visit func(key string)) uint64 {
	s.beginRead()
	defer s.endRead()
	db := &s.k.databases[s.db]
	rows := make([]uint32, 0, scanStep)
	visitRows := func() {
		// The entries are first read in a short loop, so that their cache misses overlap.
		var keys [scanStep]string
		var expiries [scanStep]int64
		for i, row := range rows {
			keys[i], expiries[i] = db.entries[row].key, db.entries[row].expireAt
		}
		for i, row := range rows {
			if e := db.entries[row]; (expiries[i] == 0 || !s.expired(e)) && !s.k.isStray(e) {
				visit(keys[i])
			}
		}
		rows = rows[:0]
	}
	defer visitRows()
	return db.order.scan(cursor, count, func(row uint32) {
		if rows = append(rows, row); len(rows) == scanStep {
			visitRows()
		}
	})
}

// MemoryUsage returns what a key takes of the memory budget.
func (s *Session) MemoryUsage(key []byte) (bytes int64, ok bool) {
	s.beginRead()
	defer s.endRead()
	e := s.find(key)
	if e == nil {
		return 0, false
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.footprint(), true
}

// Delete deletes keys in one step, and returns how many there were.
func (s *Session) Delete(keys [][]byte) (int, error) {
	defer s.endWrite(exclusive)
	if err := s.beginWrite(exclusive, DeleteClaim(len(keys))); err != nil {
		return 0, err
	}
	var entries []*entry
	seen := map[*entry]bool{}
	for _, key := range keys {
		if e := s.find(key); e != nil && !seen[e] {
			entries, seen[e] = append(entries, e), true
		}
	}
	s.remove(entries...)
	return len(entries), nil
}

func (s *Session) remove(entries ...*entry) {
	for _, e := range entries {
		s.record(effectDelete, e.id)
	}
	s.publish(func() {
		for _, e := range entries {
			s.k.remove(e)
		}
	})
}

// maxFreeName is the longest name that a rename may give whatever the budget, so that a full server can still swap filters.
const maxFreeName = 1 << 10

func (k *Keyspace) mayRename(e *entry, keyLength int) bool {
	return keyLength <= max(maxFreeName, len(e.key)) || k.budget.hasRoom(keyOverhead(keyLength)-e.overhead())
}

// Rename moves a filter, with its expiry time, to another key. If that key is
// taken and replace is false, it does nothing and returns false.
func (s *Session) Rename(from, to []byte, replace bool) (bool, error) {
	defer s.endWrite(exclusive)
	if err := s.beginWrite(exclusive, KeyClaim(to, 0)); err != nil {
		return false, err
	}
	e, taken := s.find(from), s.find(to)
	switch {
	case e == nil:
		return false, ErrNotFound
	case taken != nil && !replace:
		return false, nil
	case e.key == string(to):
		return true, nil
	case taken == nil && !s.k.mayRename(e, len(to)):
		return false, s.abortIfShort(ErrMemory)
	}
	key := string(to)
	if s.record(effectRename, e.id); s.writer.Recording {
		s.writer.Effects = wire.AppendText(s.writer.Effects, key)
	}
	s.publish(func() { s.k.rename(e, e.db, key) })
	return true, nil
}

// Flush deletes the keys of the database, or of all databases.
func (s *Session) Flush(all bool) error {
	defer s.endWrite(exclusive)
	if err := s.beginWrite(exclusive, FlushClaim(all)); err != nil {
		return err
	}
	which := s.db
	if all {
		which = allDatabases
	}
	if slots := s.k.shard.slots.Load(); slots != nil && !slots.Arriving.Empty() {
		return s.flushServed(which)
	}
	s.record(effectFlush, uint64(which))
	s.publish(func() { s.k.flush(which) })
	return nil
}

// Expiry returns when a key expires, in Unix milliseconds, or 0 for never.
func (s *Session) Expiry(key []byte) (at int64, ok bool) {
	s.beginRead()
	defer s.endRead()
	e := s.find(key)
	if e == nil {
		return 0, false
	}
	return e.expireAt, true
}

// SetExpiry sets when a key expires: 0 is never, and any other past time deletes it.
// It returns false if the key is missing, or if allow, unless nil, refuses its present expiry time.
func (s *Session) SetExpiry(key []byte, at int64, allow func(current int64) bool) (bool, error) {
	claim := Claim{Bytes: effectBytes}
	if at != 0 && at <= s.now() {
		claim = DeleteClaim(1)
	} else if current, ok := s.Expiry(key); !ok || at == current || at != 0 && (current == 0 || at < current) || allow != nil && !allow(current) {
		claim.Purpose = FreeLater // also for a call that will change nothing
	}
	defer s.endWrite(exclusive)
	if err := s.beginWrite(exclusive, claim); err != nil {
		return false, err
	}
	e := s.find(key)
	switch {
	case e == nil || allow != nil && !allow(e.expireAt):
		return false, nil
	case at != 0 && at <= s.now():
		s.remove(e)
	default:
		s.record(effectExpire, e.id, uint64(at))
		s.publish(func() { s.k.setExpiry(e, at) })
	}
	return true, nil
}
