package session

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

const errNoAuth = resp.Error("NOAUTH Authentication required.")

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
	} else if errors.Is(err, route.ErrUncertain) {
		code = "UNCERTAIN "
	}
	return resp.Error(code + err.Error())
}

// WrongArity is the error for a request with too few or too many words.
func WrongArity(name string) error {
	return fmt.Errorf("wrong number of arguments for '%s' command", name)
}

func unknownCommand(args [][]byte) error {
	var quoted strings.Builder
	for _, arg := range args[1:] {
		if quoted.Len() >= resp.MaxQuoted {
			break
		}
		fmt.Fprintf(&quoted, "'%s' ", arg[:min(len(arg), resp.MaxQuoted-quoted.Len())])
	}
	if len(args) == 1 {
		return fmt.Errorf("unknown command '%s'", resp.Clip(args[0]))
	}
	return fmt.Errorf("unknown command '%s', with args beginning with: %s", resp.Clip(args[0]), &quoted)
}
