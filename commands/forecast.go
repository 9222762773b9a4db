package commands

import (
	"slices"
	"time"

	"github.com/bloomd-io/bloomd/internal/keyspace"
)

// A forecaster tells a forecast what a queued request will do to memory. One with bad arguments will do nothing.
type forecaster func(s *Session, f *keyspace.Forecast, args [][]byte)

// checkRoom refuses a transaction whose new filters would not fit.
func (s *Session) checkRoom(t *transaction) error {
	if !t.sizesFilters && s.keys.HasRoomForDefaults(t.queue.Len(), t.bytes) {
		return nil
	}
	f := s.keys.Forecast()
	for c, args := range requestsOf(&t.queue) {
		if c.forecast != nil {
			c.forecast(s, f, args)
		}
	}
	return f.Accept()
}

// writesTo reports whether a queued write names a key.
func (t *transaction) writesTo(key string) bool {
	for c, args := range requestsOf(&t.queue) {
		if c.is(write) && slices.ContainsFunc(c.keysOf(args), func(named []byte) bool { return string(named) == key }) {
			return true
		}
	}
	return false
}

func forecastAdd(s *Session, f *keyspace.Forecast, args [][]byte) {
	f.Create(args[1], s.engine.options.Keyspace.Defaults())
}

func forecastReserve(s *Session, f *keyspace.Forecast, args [][]byte) {
	if params, err := parseReserve(s.engine.options.Keyspace.Defaults(), args[2:]); err == nil && params.Validate() == nil {
		f.Create(args[1], params)
	}
}

func forecastInsert(s *Session, f *keyspace.Forecast, args [][]byte) {
	params := s.engine.options.Keyspace.Defaults()
	if _, create, err := parseInsert(&params, args[2:]); err == nil && create && params.Validate() == nil {
		f.Create(args[1], params)
	}
}

func forecastLoadChunk(_ *Session, f *keyspace.Forecast, args [][]byte) {
	f.LoadChunk(args[1], args[3])
}

func forecastMerge(_ *Session, f *keyspace.Forecast, args [][]byte) { f.Merge(args[1], args[2:]) }

func forecastDelete(_ *Session, f *keyspace.Forecast, args [][]byte) {
	for _, key := range args[1:] {
		f.Delete(key)
	}
}

func forecastRename(_ *Session, f *keyspace.Forecast, args [][]byte) {
	f.Rename(args[1], args[2], is(args[0], "rename"))
}

// forecastExpire foresees the deletion of a key by a time that is past, where no condition is attached.
func forecastExpire(unit time.Duration, from origin) forecaster {
	return func(_ *Session, f *keyspace.Forecast, args [][]byte) {
		if at, err := parseExpiry(args, unit, from); err == nil && len(args) == 3 && at <= fromNow() {
			f.Delete(args[1])
		}
	}
}

func forecastFlush(_ *Session, f *keyspace.Forecast, args [][]byte) {
	if checkFlush(args) == nil {
		f.Flush(is(args[0], "flushall"))
	}
}

func forecastSelect(_ *Session, f *keyspace.Forecast, args [][]byte) {
	if db, err := parseSelect(args); err == nil {
		f.Select(db)
	}
}
