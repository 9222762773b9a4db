package commands

import (
	"errors"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/session"
)

// filterType is RedisBloom's name for the type.
const filterType = "MBbloom--"

// DEL key [key ...]
func del(s *session.Session, args [][]byte) error {
	n, err := s.Keys.Delete(args[1:])
	return intUnless(s, int64(n), err)
}

// EXISTS key [key ...]
func exists(s *session.Session, args [][]byte) error {
	s.Reply.Int(int64(s.Keys.Existing(args[1:])))
	return nil
}

// TYPE key
func keyType(s *session.Session, args [][]byte) error {
	if s.Keys.Exists(args[1]) {
		s.Reply.Status(filterType)
	} else {
		s.Reply.Status("none")
	}
	return nil
}

// GET key
func get(s *session.Session, args [][]byte) error {
	if s.Keys.Exists(args[1]) {
		return resp.Error("WRONGTYPE Operation against a key holding the wrong kind of value")
	}
	s.Reply.Null()
	return nil
}

// RENAME key newkey
func rename(s *session.Session, args [][]byte) error {
	_, err := s.Keys.Rename(args[1], args[2], true)
	return okUnless(s, renameError(err))
}

// RENAMENX key newkey
func renameNX(s *session.Session, args [][]byte) error {
	renamed, err := s.Keys.Rename(args[1], args[2], false)
	return flagUnless(s, renamed, renameError(err))
}

func renameError(err error) error {
	if errors.Is(err, keyspace.ErrNotFound) {
		return errors.New("no such key")
	}
	return err
}

// FLUSHDB [ASYNC|SYNC]
// FLUSHALL [ASYNC|SYNC]
func flush(s *session.Session, args [][]byte) error {
	if !isFlushMode(args[1:]) {
		return errSyntax
	}
	all := resp.Is(args[0], "flushall")
	err := s.Keys.Flush(all)
	if err == nil {
		s.LogFlush(all)
	}
	return okUnless(s, err)
}

// isFlushMode reports whether options are [ASYNC|SYNC], which make no difference here.
func isFlushMode(options [][]byte) bool {
	return len(options) == 0 || len(options) == 1 && (resp.Is(options[0], "async") || resp.Is(options[0], "sync"))
}

// MEMORY USAGE key [SAMPLES count]
func memoryUsage(s *session.Session, args [][]byte) error {
	for options := args[3:]; len(options) > 0; options = options[2:] {
		if len(options) < 2 || !resp.Is(options[0], "samples") {
			return errSyntax
		}
		if samples, ok := resp.ParseInt(options[1]); !ok {
			return errNotInteger
		} else if samples < 0 {
			return errSyntax
		}
	}
	if bytes, ok := s.Keys.MemoryUsage(args[2]); ok {
		s.Reply.Int(bytes)
	} else {
		s.Reply.Null()
	}
	return nil
}
