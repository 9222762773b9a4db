package commands

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/bloomd-io/bloomd/internal/acl"
	"github.com/bloomd-io/bloomd/internal/glob"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/session"
)

const (
	// filterType is RedisBloom's name for the type.
	filterType = "MBbloom--"
	// maxPattern keeps the time of a match linear in the key's length.
	maxPattern = 4096
)

// DEL key [key ...]
func del(s *session.Session, args [][]byte) error {
	n, err := s.Keys.Delete(args[1:])
	if err == nil {
		s.Reply.Int(int64(n))
	}
	return err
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

type scanOptions struct {
	cursor  uint64
	pattern []byte
	count   int
	wanted  bool // whether the type is that of filters
}

func parseScan(args [][]byte) (options scanOptions, err error) {
	options = scanOptions{pattern: []byte("*"), count: 10, wanted: true}
	if options.cursor, err = strconv.ParseUint(string(args[1]), 10, 64); err != nil {
		return options, errors.New("invalid cursor")
	}
	if len(args)%2 != 0 {
		return options, errSyntax
	}
	for option, value := range pairs(args[2:]) {
		switch count, isNumber := resp.ParseInt(value); {
		case resp.Is(option, "match"):
			options.pattern = value
		case resp.Is(option, "type"):
			options.wanted = strings.EqualFold(string(value), filterType)
		case resp.Is(option, "count") && !isNumber:
			return options, errNotInteger
		case resp.Is(option, "count") && count > 0:
			options.count = int(min(count, math.MaxInt))
		default:
			return options, errSyntax
		}
	}
	return options, nil
}

// SCAN cursor [MATCH pattern] [COUNT count] [TYPE type]
func scan(s *session.Session, args [][]byte) error {
	options, err := parseScan(args)
	if err != nil {
		return err
	}
	keys, cursor, err := affordablePage(s, options)
	if err != nil {
		return err
	}
	if !options.wanted {
		keys = nil
	}
	s.Reply.Array(2)
	s.Reply.String(strconv.FormatUint(cursor, 10))
	s.Reply.Strings(keys)
	return nil
}

// KEYS pattern
func listKeys(s *session.Session, args [][]byte) error {
	keys, _, err := matchKeys(s, args[1], 0, math.MaxInt)
	if err != nil {
		return err
	} else if !s.AffordReply(keysReply(keys)) {
		return session.ErrNoRoom
	}
	s.Reply.Strings(keys)
	return nil
}

// matchKeys matches after it has let go of the keyspace, so that a slow pattern delays nobody else.
func matchKeys(s *session.Session, pattern []byte, cursor uint64, count int) (keys []string, next uint64, err error) {
	matches, err := matcher(pattern)
	if err != nil {
		return nil, 0, err
	}
	next = s.Keys.Scan(cursor, count, func(key string) { keys = append(keys, key) })
	return slices.DeleteFunc(keys, func(key string) bool { return !matches(key) || !s.User().Sees(key) }), next, nil
}

func matcher(pattern []byte) (func(string) bool, error) {
	if len(pattern) > maxPattern {
		return nil, fmt.Errorf("a pattern may have at most %d bytes", maxPattern)
	}
	text := string(pattern)
	return func(name string) bool { return glob.Match(text, name) }, nil
}

// DBSIZE
func dbSize(s *session.Session, _ [][]byte) error {
	s.Reply.Int(int64(countKeys(s)))
	return nil
}

// countKeys agrees with the user's SCAN, which is how a backup knows that it is whole.
func countKeys(s *session.Session) (count int) {
	if s.User().MayAccessAll(acl.AnyAccess) {
		return s.Keys.Len()
	}
	for cursor := uint64(0); ; {
		keys, next, _ := matchKeys(s, []byte("*"), cursor, keyPage)
		if count, cursor = count+len(keys), next; next == 0 {
			return count
		}
	}
}

// FLUSHDB [ASYNC|SYNC]
// FLUSHALL [ASYNC|SYNC]
func flush(s *session.Session, args [][]byte) error {
	if err := checkFlush(args); err != nil {
		return err
	}
	all := resp.Is(args[0], "flushall")
	err := s.Keys.Flush(all)
	if err == nil {
		s.LogFlush(all)
	}
	return okUnless(s, err)
}

func checkFlush(args [][]byte) error {
	if len(args) > 2 || len(args) == 2 && !resp.Is(args[1], "async") && !resp.Is(args[1], "sync") {
		return errSyntax
	}
	return nil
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

// affordablePage returns a page of SCAN, which is shorter than asked for if memory is short.
func affordablePage(s *session.Session, options scanOptions) (keys []string, next uint64, err error) {
	count := int(min(int64(options.count), max(s.ScratchRoom()/session.StringSize, keyPage)))
	for ; count > 0; count /= 2 {
		if keys, next, err = matchKeys(s, options.pattern, options.cursor, count); err != nil || s.AffordReply(keysReply(keys)) {
			return keys, next, err
		}
	}
	return nil, 0, session.ErrNoRoom
}
