package session

import (
	"slices"

	"github.com/bloomd-io/bloomd/internal/keyspace"
)

// A Forecaster tells a forecast what a queued request will do to memory. One with bad arguments will do nothing.
type Forecaster func(s *Session, f *keyspace.Forecast, args [][]byte)

// checkRoom refuses a transaction whose new filters would not fit.
func (s *Session) checkRoom(t *transaction) error {
	if !t.sizesFilters && s.Keys.HasRoomForDefaults(t.queue.Len(), t.bytes) {
		return nil
	}
	f := s.Keys.Forecast()
	for c, args := range s.table.requestsOf(&t.queue) {
		if c.Forecast != nil {
			c.Forecast(s, f, args)
		}
	}
	return f.Accept()
}

// writesTo reports whether a queued write names a key.
func (s *Session) writesTo(key string) bool {
	for c, args := range s.table.requestsOf(&s.transaction.queue) {
		if c.Is(Write) && slices.ContainsFunc(c.KeysOf(args), func(named []byte) bool { return string(named) == key }) {
			return true
		}
	}
	return false
}
