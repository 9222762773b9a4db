package commands

import (
	"errors"
	"strconv"
	"time"

	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/storage"
)

const (
	errInMemory = resp.Error("ERR this server keeps nothing on disk: it was started with --in-memory")
	// moduleVersion is that of the RedisBloom whose commands these follow, as MODULE LIST writes 2.8.0.
	moduleVersion = 20800
)

// SAVE
func (s *Session) save([][]byte) error {
	if s.engine.options.Storage == nil {
		return errInMemory
	}
	return s.okUnless(s.engine.options.Storage.Save())
}

// BGSAVE [SCHEDULE]
func (s *Session) backgroundSave(args [][]byte) error {
	if len(args) > 2 || len(args) == 2 && !is(args[1], "schedule") {
		return errSyntax
	}
	if s.engine.options.Storage == nil {
		return errInMemory
	}
	err := s.engine.options.Storage.BackgroundSave()
	if errors.Is(err, storage.ErrSaveInProgress) {
		return errorf("Background save already in progress")
	} else if err == nil {
		s.reply.Status("Background saving started")
	}
	return err
}

// LASTSAVE
func (s *Session) lastSave([][]byte) error {
	s.reply.Int(s.engine.storageStatus().LastSave.Unix())
	return nil
}

func (e *Engine) storageStatus() storage.Status {
	if e.options.Storage == nil {
		return storage.Status{LastSave: e.started}
	}
	return e.options.Storage.Status()
}

// SHUTDOWN [NOSAVE|SAVE] [NOW] [FORCE]
//
// As in Redis, the only answer is the end of the connection.
func (s *Session) shutdown(args [][]byte) error {
	var save, noSave bool
	for _, option := range args[1:] {
		switch {
		case is(option, "save"):
			save = true
		case is(option, "nosave"):
			noSave = true
		case is(option, "abort"):
			return errorf("No shutdown in progress.")
		case !is(option, "now") && !is(option, "force"): // it waits for no replica, and stops despite errors
			return errSyntax
		}
	}
	if save && noSave {
		return errSyntax
	}
	if save && s.engine.options.Storage == nil {
		return errInMemory
	}
	s.quitting = true
	s.client.Shutdown(!noSave)
	return nil
}

// TIME
func (s *Session) time([][]byte) error {
	now := time.Now()
	s.reply.Strings([]string{strconv.FormatInt(now.Unix(), 10), strconv.Itoa(now.Nanosecond() / 1000)})
	return nil
}

// MODULE LIST
func (s *Session) moduleList([][]byte) error {
	s.reply.Array(1)
	s.reply.Map(4)
	s.field("name", "bf")
	s.reply.String("ver")
	s.reply.Int(moduleVersion)
	s.field("path", "")
	s.reply.String("args")
	s.reply.Array(0)
	return nil
}
