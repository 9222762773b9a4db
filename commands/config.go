package commands

import (
	"bytes"
	"errors"
	"maps"
	"slices"

	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/route"
	"github.com/bloomd-io/bloomd/internal/session"
	"github.com/bloomd-io/bloomd/internal/storage"
)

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

// setOwnSettings is a follower's part of a CONFIG SET that has succeeded on the leader.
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
			if err = changeSetting(s, &after, name, value, given[name]); err != nil {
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
		err = applySettings(s, before, after)
	})
	return err
}

// changeSetting checks one setting and puts it into t. again says that the request has named it before.
func changeSetting(s *session.Session, t *tunables, name string, value []byte, again bool) (err error) {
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

// applySettings makes the one change that can fail first, so that an error leaves all as it was.
func applySettings(s *session.Session, before, after tunables) error {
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
