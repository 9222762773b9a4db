package commands

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/bloomd-io/bloomd/internal/budget"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/route"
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

func isFilterSetting(name []byte) bool { return len(name) >= 3 && resp.Is(name[:3], "bf-") }

// settingsAccess makes the AccessOf of CONFIG, which concerns the group only for the settings of filters.
func settingsAccess(access route.Access) func(*session.Session, [][]byte) route.Access {
	return func(_ *session.Session, args [][]byte) route.Access {
		if slices.ContainsFunc(args[2:], isFilterSetting) {
			return access
		}
		return route.Local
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

// CONFIG GET pattern [pattern ...]
func configGet(s *session.Session, args [][]byte) error {
	all, found := allSettings(s), map[string]bool{}
	for _, pattern := range args[2:] {
		matches, err := matcher(bytes.ToLower(pattern))
		if err != nil {
			return err
		}
		for name := range all {
			if matches(name) {
				found[name] = true
			}
		}
	}
	s.Reply.Map(len(found))
	for _, name := range slices.Sorted(maps.Keys(found)) {
		s.Reply.Field(name, all[name])
	}
	return nil
}

// CONFIG RESETSTAT
func configResetStat(s *session.Session, _ [][]byte) error {
	s.ResetStats()
	return okUnless(s, nil)
}

// A scope says whose settings change. In a group, those of filters are the group's and the others each node's own.
type scope uint8

const (
	filterSettings scope = 1 << iota
	nodeSettings
)

// CONFIG SET parameter value [parameter value ...]
func configSet(s *session.Session, args [][]byte) error {
	if len(args)%2 != 0 {
		return errSyntax
	}
	if s.Forwarded() { // the client's node sets its own
		return okUnless(s, setSettings(s, args[2:], filterSettings))
	}
	return okUnless(s, setSettings(s, args[2:], filterSettings|nodeSettings))
}

func setOwnSettings(s *session.Session, args [][]byte) {
	_ = setSettings(s, args[2:], nodeSettings) // the leader has checked the values
}

// setSettings checks all of the settings, and changes those in a scope.
func setSettings(s *session.Session, words [][]byte, which scope) (err error) {
	s.Atomically(func() {
		before := currentTunables(s)
		after, given := before, map[string]bool{}
		for word, value := range pairs(words) {
			name := string(bytes.ToLower(resp.Clip(word)))
			if err = change(s, &after, name, value, given[name]); err != nil {
				return
			}
			given[name] = true
		}
		if which&filterSettings == 0 {
			after.defaults = before.defaults
		}
		if which&nodeSettings == 0 {
			after.nodeTunables = before.nodeTunables
		}
		err = apply(s, before, after)
	})
	return err
}

func change(s *session.Session, t *tunables, name string, value []byte, again bool) (err error) {
	setting, changeable := settings[name]
	switch _, known := allSettings(s)[name]; {
	case again:
		err = errors.New("duplicate parameter")
	case name == "appendfsync" && s.Engine.Options.Storage == nil:
		err = errors.New("the server was started with --in-memory")
	case name == "appendfsync" && s.Engine.Options.Group != nil && !resp.Is(value, storage.Always.String()):
		err = errors.New("a node of a group syncs every write")
	case name == "loglevel" && s.Engine.Options.LogLevel == nil:
		err = errors.New("the program that embeds the server sets the level of its log")
	case changeable:
		if err = setting.set(t, value); err == nil {
			err = t.defaults.Validate()
		}
	case known || name == "requirepass":
		err = errors.New("can't set immutable config")
	default:
		return resp.Errorf("Unknown option or number of arguments for CONFIG SET - '%s'", name)
	}
	if err != nil {
		return resp.Errorf("CONFIG SET failed (possibly related to argument '%s') - %v", name, err)
	}
	return nil
}

// apply starts with the one change that can fail.
func apply(s *session.Session, before, after tunables) error {
	if after.defaults != before.defaults {
		if err := s.Keys.SetDefaults(after.defaults); err != nil {
			return err
		}
	}
	s.Engine.Options.Keyspace.SetMaxMemory(after.maxMemory)
	s.Engine.Options.Budget.SetLimit(after.maxMemoryClients)
	s.Engine.SlowLog.Configure(after.slowLog)
	if after.logLevel != before.logLevel {
		s.Engine.Options.LogLevel.Set(after.logLevel)
	}
	if after.fsync != before.fsync {
		s.Engine.Options.Storage.SetFsync(after.fsync)
	}
	return nil
}
