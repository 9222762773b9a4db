package session

import (
	"bytes"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/bloomd-io/bloomd/internal/resp"
)

// ErrorCodes are those that are counted apart. The last stands for all others, since a script can make up any.
var ErrorCodes = [...]string{
	"BUSY", "BUSYKEY", "CLUSTERDOWN", "CROSSSLOT", "ERR", "EXECABORT", "MISCONF", "MOVED", "NOAUTH", "NOPERM", "NOPROTO",
	"NOSCRIPT", "NOTBUSY", "OOM", "TRYAGAIN", "UNCERTAIN", "UNKILLABLE", "WRONGPASS", "WRONGTYPE", "OTHER",
}

// errorCounts are atomic and shared, since errors are rare. In the tally, every batch would have to add them up.
type errorCounts struct {
	byCode           [len(ErrorCodes)]atomic.Uint64
	rejected, failed [MaxCommands]atomic.Uint64
}

func (e *errorCounts) countFailures(c *Command, n uint64) {
	if n > 0 {
		e.failed[c.index].Add(n)
	}
}

// countError counts an error reply. One that a script gets counts if the script passes it on.
func (s *Session) countError(reply resp.Error) {
	if s.work.tally.failures++; s.scripted {
		return
	}
	code, _, _ := strings.Cut(string(reply), " ")
	i := slices.Index(ErrorCodes[:], code)
	if i < 0 {
		i = len(ErrorCodes) - 1
	}
	s.work.tally.Errors++
	s.Engine.errors.byCode[i].Add(1)
}

// countReturnedError counts the reply at start, which a script has written, if it is an error.
func (s *Session) countReturnedError(start int) bool {
	text, isError := bytes.CutPrefix(s.Reply.Buffer[start:], []byte("-"))
	if isError {
		s.countError(resp.Error(bytes.TrimSpace(resp.Clip(text))))
	}
	return isError
}
