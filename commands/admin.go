package commands

import (
	"errors"
	"strconv"
	"time"

	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/session"
	"github.com/bloomd-io/bloomd/internal/storage"
)

const (
	errInMemory = resp.Error("ERR this server keeps nothing on disk: it was started with --in-memory")
	// moduleVersion is that of the RedisBloom whose commands these follow, as MODULE LIST writes 2.8.0.
	moduleVersion = 20800
)

// SAVE
func save(s *session.Session, _ [][]byte) error {
	if s.Engine.Options.Storage == nil {
		return errInMemory
	}
	return okUnless(s, s.Engine.Options.Storage.Save())
}

// BGSAVE [SCHEDULE]
func backgroundSave(s *session.Session, args [][]byte) error {
	if len(args) > 2 || len(args) == 2 && !resp.Is(args[1], "schedule") {
		return errSyntax
	}
	if s.Engine.Options.Storage == nil {
		return errInMemory
	}
	err := s.Engine.Options.Storage.BackgroundSave()
	if errors.Is(err, storage.ErrSaveInProgress) {
		return resp.Errorf("Background save already in progress")
	} else if err == nil {
		s.Reply.Status("Background saving started")
	}
	return err
}

// LASTSAVE
func lastSave(s *session.Session, _ [][]byte) error {
	s.Reply.Int(s.Engine.StorageStatus().LastSave.Unix())
	return nil
}

// SHUTDOWN [NOSAVE|SAVE] [NOW] [FORCE]
//
// As in Redis, the only answer is the end of the connection.
func shutdown(s *session.Session, args [][]byte) error {
	var save, noSave bool
	for _, option := range args[1:] {
		switch {
		case resp.Is(option, "save"):
			save = true
		case resp.Is(option, "nosave"):
			noSave = true
		case resp.Is(option, "abort"):
			return resp.Errorf("No shutdown in progress.")
		case !resp.Is(option, "now") && !resp.Is(option, "force"): // a shutdown always does what these two ask for
			return errSyntax
		}
	}
	if save && noSave {
		return errSyntax
	}
	if save && s.Engine.Options.Storage == nil {
		return errInMemory
	}
	s.Quit()
	s.Client.Shutdown(!noSave)
	return nil
}

// TIME
func serverTime(s *session.Session, _ [][]byte) error {
	now := time.Now()
	s.Reply.Strings([]string{strconv.FormatInt(now.Unix(), 10), strconv.Itoa(now.Nanosecond() / 1000)})
	return nil
}

// MODULE LIST
func moduleList(s *session.Session, _ [][]byte) error {
	s.Reply.Array(1)
	s.Reply.Map(4)
	s.Reply.Field("name", "bf")
	s.Reply.IntField("ver", moduleVersion)
	s.Reply.Field("path", "")
	s.Reply.String("args")
	s.Reply.Array(0)
	return nil
}

// MONITOR
func monitor(s *session.Session, args [][]byte) error {
	s.StartMonitoring(args)
	return okUnless(s, nil)
}
