package commands

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"strconv"

	"github.com/bloomd-io/bloomd/internal/budget"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/session"
	"github.com/bloomd-io/bloomd/internal/storage"
)

// tunables are the values that CONFIG SET can change.
type tunables struct {
	defaults stack.Params
	nodeTunables
}

type nodeTunables struct {
	maxMemory, maxMemoryClients int64
	fsync                       storage.Fsync
	logLevel                    slog.Level
	slowLog                     session.SlowLogSettings
}

type setting struct {
	get func(tunables) string
	set func(*tunables, []byte) error
}

var settings = map[string]setting{
	"bf-error-rate": {
		func(t tunables) string { return strconv.FormatFloat(t.defaults.ErrorRate, 'g', -1, 64) },
		func(t *tunables, text []byte) error { return setErrorRate(&t.defaults, text) },
	},
	"bf-initial-size": {
		func(t tunables) string { return strconv.FormatUint(t.defaults.Capacity, 10) },
		func(t *tunables, text []byte) error { return setCapacity(&t.defaults, text) },
	},
	"bf-expansion-factor": {
		func(t tunables) string { return strconv.Itoa(int(t.defaults.Expansion)) },
		func(t *tunables, text []byte) error { return setExpansion(&t.defaults, text) },
	},
	"maxmemory": {
		func(t tunables) string { return strconv.FormatInt(t.maxMemory, 10) },
		func(t *tunables, text []byte) (err error) {
			t.maxMemory, err = ParseSize(string(text))
			return err
		},
	},
	"maxmemory-clients": {
		func(t tunables) string { return strconv.FormatInt(t.maxMemoryClients, 10) },
		func(t *tunables, text []byte) (err error) {
			if t.maxMemoryClients, err = ParseSize(string(text)); err == nil && t.maxMemoryClients != 0 && t.maxMemoryClients < budget.Minimum {
				err = errors.New("expected at least 8mb, or 0 for no limit")
			}
			return err
		},
	},
	"appendfsync": {
		func(t tunables) string { return t.fsync.String() },
		func(t *tunables, text []byte) error { return t.fsync.UnmarshalText(resp.Clip(text)) },
	},
	"loglevel": {
		func(t tunables) string { return logLevelName(t.logLevel) },
		func(t *tunables, text []byte) (err error) {
			t.logLevel, err = ParseLogLevel(string(resp.Clip(text)))
			return err
		},
	},
	"slowlog-log-slower-than": integerSetting(-1, func(t *tunables) *int64 { return &t.slowLog.SlowerThan }),
	"slowlog-max-len":         integerSetting(0, func(t *tunables) *int64 { return &t.slowLog.MaxLen }),
}

func integerSetting(least int64, field func(*tunables) *int64) setting {
	return setting{
		func(t tunables) string { return strconv.FormatInt(*field(&t), 10) },
		func(t *tunables, text []byte) error {
			n, ok := resp.ParseInt(text)
			if !ok {
				return errors.New("argument couldn't be parsed into an integer")
			} else if n < least {
				return fmt.Errorf("argument must be between %d and %d inclusive", least, int64(math.MaxInt64))
			}
			*field(t) = n
			return nil
		},
	}
}

func currentTunables(s *session.Session) tunables {
	e := s.Engine
	t := tunables{e.Options.Keyspace.Defaults(), nodeTunables{
		maxMemory: s.Keys.Stats().MaxMemory, maxMemoryClients: e.Options.Budget.Stats().Limit, fsync: e.StorageStatus().Fsync, slowLog: e.SlowLog.Settings(),
	}}
	if e.Options.LogLevel != nil {
		t.logLevel = e.Options.LogLevel.Level()
	}
	return t
}

// allSettings returns what CONFIG GET can show, which never includes the password.
func allSettings(s *session.Session) map[string]string {
	all := map[string]string{
		"databases":        strconv.Itoa(keyspace.Databases),
		"maxclients":       strconv.Itoa(s.Engine.Options.MaxClients),
		"maxmemory-policy": "noeviction",
		"timeout":          "0",
		"save":             "", // snapshots follow the journal's size, not a schedule
		"appendonly":       "no",
	}
	if s.Engine.Options.Storage != nil {
		all["appendonly"] = "yes"
	}
	maps.Copy(all, s.Engine.Options.Settings)
	current := currentTunables(s)
	for name, setting := range settings {
		all[name] = setting.get(current)
	}
	if s.Engine.Options.LogLevel == nil {
		delete(all, "loglevel")
	}
	return all
}
