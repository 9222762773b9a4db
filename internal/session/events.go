package session

import (
	"log/slog"
	"strings"

	"github.com/bloomd-io/bloomd/internal/ratelog"
	"github.com/bloomd-io/bloomd/internal/resp"
)

// events are what clients do that an operator should find in the log.
type events struct {
	failedLogin, flush, changedUsers, noMemory, noDisk, endedScript, lapsedMirror *ratelog.Event
	scriptLog                                                                     map[slog.Level]*ratelog.Event
}

func newEvents(logger *slog.Logger) events {
	scriptLog := map[slog.Level]*ratelog.Event{}
	for _, level := range []slog.Level{slog.LevelDebug, slog.LevelInfo, slog.LevelWarn} {
		scriptLog[level] = ratelog.New(logger, level, "a script logged")
	}
	return events{
		scriptLog:    scriptLog,
		failedLogin:  ratelog.New(logger, slog.LevelWarn, "a login failed"),
		flush:        ratelog.New(logger, slog.LevelWarn, "a client flushed keys"),
		changedUsers: ratelog.New(logger, slog.LevelInfo, "a client changed the users"),
		noMemory:     ratelog.New(logger, slog.LevelWarn, "refused a request for lack of memory"),
		endedScript:  ratelog.New(logger, slog.LevelWarn, "a script was ended"),
		lapsedMirror: ratelog.New(logger, slog.LevelWarn, "writes waited until a silent mirror's lease ran out"),
		noDisk:       ratelog.New(logger, slog.LevelError, "refused a write that the disk cannot take"),
	}
}

func (e events) close() {
	for _, event := range e.scriptLog {
		event.Flush()
	}
	for _, event := range []*ratelog.Event{e.failedLogin, e.flush, e.changedUsers, e.noMemory, e.noDisk, e.endedScript, e.lapsedMirror} {
		event.Flush()
	}
}

// log writes an event with who caused it.
func (s *Session) log(event *ratelog.Event, details ...slog.Attr) {
	event.Log(func() []slog.Attr {
		return append(details, slog.String("user", s.user.Name()), slog.String("client", s.Addr()))
	})
}

// LogFlush notes that the client has emptied its database, or all.
func (s *Session) LogFlush(all bool) {
	database := slog.Int("db", s.DB())
	if all {
		database = slog.String("db", "all")
	}
	s.log(s.Engine.events.flush, database)
}

// LogUsersChanged notes an ACL subcommand, and the users that it names. It must not be given rules, which hold passwords.
func (s *Session) LogUsersChanged(subcommand string, names ...string) {
	s.log(s.Engine.events.changedUsers, slog.String("command", subcommand), slog.String("of", string(resp.Clip([]byte(strings.Join(names, " "))))))
}

// logRefusal notes an error that says that memory or the disk has run out.
func (s *Session) logRefusal(reply resp.Error) {
	switch code, reason, _ := strings.Cut(strings.TrimPrefix(string(reply), abortedBecause), " "); code {
	case "OOM":
		s.log(s.Engine.events.noMemory, slog.String("reason", reason))
	case "MISCONF":
		s.log(s.Engine.events.noDisk, slog.String("reason", reason))
	}
}

// logEndedScript names the client that has held up the others. A lack of memory or disk has its own line.
func (s *Session) logEndedScript(err error) {
	if reason := string(ErrorReply(err)); strings.HasPrefix(reason, "ERR ") {
		s.log(s.Engine.events.endedScript, slog.String("reason", reason))
	}
}
