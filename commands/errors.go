package commands

import (
	"errors"
	"fmt"
	"strings"

	"github.com/bloomd-io/bloomd/internal/budget"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/route"
	"github.com/bloomd-io/bloomd/internal/storage"
)

const (
	errSyntax     = resp.Error("ERR syntax error")
	errNotInteger = resp.Error("ERR value is not an integer or out of range")
	errNoAuth     = resp.Error("NOAUTH Authentication required.")
)

// maxQuoted is how much of a client's text an error repeats.
const maxQuoted = 128

// ErrorReply gives an error the code by which clients tell its kind.
func ErrorReply(err error) resp.Error {
	if reply, ok := errors.AsType[resp.Error](err); ok {
		return reply
	}
	code := "ERR "
	if errors.Is(err, storage.ErrUnwritable) {
		code = "MISCONF "
	} else if _, tooLarge := errors.AsType[budget.TooLargeError](err); tooLarge || errors.Is(err, keyspace.ErrMemory) {
		code = "OOM "
	} else if errors.Is(err, route.ErrUnavailable) {
		code = "CLUSTERDOWN "
	}
	return resp.Error(code + err.Error())
}

func wrongArity(name string) error {
	return fmt.Errorf("wrong number of arguments for '%s' command", name)
}

func unknownCommand(args [][]byte) error {
	var quoted strings.Builder
	for _, arg := range args[1:] {
		if quoted.Len() >= maxQuoted {
			break
		}
		fmt.Fprintf(&quoted, "'%s' ", arg[:min(len(arg), maxQuoted-quoted.Len())])
	}
	if len(args) == 1 {
		return fmt.Errorf("unknown command '%s'", clip(args[0]))
	}
	return fmt.Errorf("unknown command '%s', with args beginning with: %s", clip(args[0]), &quoted)
}

// errorf makes an error reply that is worded as a sentence, as many of Redis's are.
func errorf(format string, details ...any) error {
	return resp.Error("ERR " + fmt.Sprintf(format, details...))
}

func clip(text []byte) []byte { return text[:min(len(text), maxQuoted)] }
