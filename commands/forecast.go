package commands

import (
	"time"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/session"
)

func forecastAdd(s *session.Session, f *keyspace.Forecast, args [][]byte) {
	f.Create(args[1], s.Engine.Options.Keyspace.Defaults())
}

func forecastReserve(s *session.Session, f *keyspace.Forecast, args [][]byte) {
	if params, err := parseReserve(s.Engine.Options.Keyspace.Defaults(), args[2:]); err == nil && params.Validate() == nil {
		f.Create(args[1], params)
	}
}

func forecastInsert(s *session.Session, f *keyspace.Forecast, args [][]byte) {
	params := s.Engine.Options.Keyspace.Defaults()
	if _, create, err := parseInsert(&params, args[2:]); err == nil && create && params.Validate() == nil {
		f.Create(args[1], params)
	}
}

func forecastLoadChunk(_ *session.Session, f *keyspace.Forecast, args [][]byte) {
	f.LoadChunk(args[1], args[3])
}

func forecastMerge(_ *session.Session, f *keyspace.Forecast, args [][]byte) {
	f.Merge(args[1], args[2:])
}

func forecastDelete(_ *session.Session, f *keyspace.Forecast, args [][]byte) {
	for _, key := range args[1:] {
		f.Delete(key)
	}
}

func forecastRename(_ *session.Session, f *keyspace.Forecast, args [][]byte) {
	f.Rename(args[1], args[2], resp.Is(args[0], "rename"))
}

// forecastExpire foresees the deletion of a key by a time that is past, where no condition is attached.
func forecastExpire(unit time.Duration, from origin) session.Forecaster {
	return func(_ *session.Session, f *keyspace.Forecast, args [][]byte) {
		if at, err := parseExpiry(args, unit, from); err == nil && len(args) == 3 && at <= fromNow() {
			f.Delete(args[1])
		}
	}
}

func forecastFlush(_ *session.Session, f *keyspace.Forecast, args [][]byte) {
	if checkFlush(args) == nil {
		f.Flush(resp.Is(args[0], "flushall"))
	}
}

func forecastSelect(_ *session.Session, f *keyspace.Forecast, args [][]byte) {
	if db, err := parseSelect(args); err == nil {
		f.Select(db)
	}
}
