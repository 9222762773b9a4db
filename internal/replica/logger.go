package replica

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"golang.org/x/time/rate"
)

// repeatAfter is how often a lasting trouble, such as a member that is down, is logged.
const repeatAfter = 30 * time.Second

// raftLogs passes Raft's messages to slog. Its routine ones become debug
// messages, and so do the repeats of its warnings, which come many times a second.
type raftLogs struct {
	logger *slog.Logger
	life   context.Context
	seen   sync.Map // message → *rate.Sometimes
}

func newRaftLogger(life context.Context, logger *slog.Logger) hclog.Logger {
	intercepted := hclog.NewInterceptLogger(&hclog.LoggerOptions{Output: io.Discard, Level: hclog.Off})
	intercepted.RegisterSink(&raftLogs{logger: logger, life: life})
	return intercepted
}

func (l *raftLogs) Accept(_ string, from hclog.Level, message string, pairs ...any) {
	level := slog.LevelDebug
	routine := len(pairs) > 0 && pairs[len(pairs)-1] == any(raft.ErrLogNotFound) // a member needs the snapshot
	if from >= hclog.Error && !routine && l.life.Err() == nil {
		limit, _ := l.seen.LoadOrStore(message, &rate.Sometimes{Interval: repeatAfter})
		limit.(*rate.Sometimes).Do(func() { level = slog.LevelWarn })
	}
	if !l.logger.Enabled(l.life, level) {
		return
	}
	texts := make([]any, len(pairs))
	for i, value := range pairs {
		if format, ok := value.(hclog.Format); ok {
			value = format[1:]
		}
		texts[i] = fmt.Sprint(value)
	}
	l.logger.Log(l.life, level, "raft: "+message, texts...)
}
