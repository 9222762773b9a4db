package replica

import (
	"context"
	"fmt"
	"log/slog"
)

// raftLogger passes the library's messages to slog. All but its errors are routine, and become debug messages.
type raftLogger struct{ logger *slog.Logger }

func (l raftLogger) debugf(format string, args ...any) {
	if l.logger.Enabled(context.Background(), slog.LevelDebug) {
		l.logger.Debug("raft: " + fmt.Sprintf(format, args...))
	}
}

func (raftLogger) Debug(...any)                          {}
func (raftLogger) Debugf(string, ...any)                 {}
func (l raftLogger) Info(args ...any)                    { l.debugf("%s", fmt.Sprint(args...)) }
func (l raftLogger) Infof(format string, args ...any)    { l.debugf(format, args...) }
func (l raftLogger) Warning(args ...any)                 { l.Info(args...) }
func (l raftLogger) Warningf(format string, args ...any) { l.debugf(format, args...) }
func (l raftLogger) Error(args ...any)                   { l.logger.Error("raft: " + fmt.Sprint(args...)) }
func (l raftLogger) Errorf(format string, args ...any)   { l.Error(fmt.Sprintf(format, args...)) }
func (l raftLogger) Fatal(args ...any)                   { l.Panic(args...) }
func (l raftLogger) Fatalf(format string, args ...any)   { l.Panicf(format, args...) }
func (raftLogger) Panic(args ...any)                     { panic(fmt.Sprint(args...)) }
func (l raftLogger) Panicf(format string, args ...any)   { l.Panic(fmt.Sprintf(format, args...)) }
