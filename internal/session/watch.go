package session

import (
	"sync/atomic"
	"time"

	"github.com/bloomd-io/bloomd/internal/keyspace"
)

// A watch learns whether any key given to WATCH has changed.
type watch struct {
	changed atomic.Bool
	expires int64 // when the first of them does, which may be before it is swept; 0 for never
}

func (w *watch) Changed(string, *keyspace.Session) { w.changed.Store(true) }
func (w *watch) Flushed()                          { w.changed.Store(true) }

func (w *watch) broken() bool {
	return w != nil && (w.changed.Load() || w.expires != 0 && w.expires <= time.Now().UnixMilli())
}

// Watch makes the next transaction do nothing if one of some keys changes first.
func (s *Session) Watch(keys [][]byte) {
	if s.watch == nil {
		s.watch = new(watch)
	}
	for _, key := range keys {
		s.Keys.Watch(key, s.watch)
		if at, _ := s.Keys.Expiry(key); at != 0 && (s.watch.expires == 0 || at < s.watch.expires) {
			s.watch.expires = at
		}
	}
}

// StopWatching forgets the watched keys.
func (s *Session) StopWatching() {
	if s.watch != nil {
		s.Engine.Options.Keyspace.Unwatch(s.watch)
		s.watch = nil
	}
}
