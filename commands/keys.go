package commands

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/bloomd-io/bloomd/internal/glob"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/resp"
)

const (
	// filterType is RedisBloom's name for the type.
	filterType = "MBbloom--"
	// maxPattern keeps the time of a match linear in the key's length.
	maxPattern = 4096
)

// DEL key [key ...]
func (s *Session) del(args [][]byte) error {
	n, err := s.keys.Delete(args[1:])
	if err == nil {
		s.reply.Int(int64(n))
	}
	return err
}

// EXISTS key [key ...]
func (s *Session) exists(args [][]byte) error {
	s.reply.Int(int64(s.keys.Existing(args[1:])))
	return nil
}

// TYPE key
func (s *Session) keyType(args [][]byte) error {
	if s.keys.Exists(args[1]) {
		s.reply.Status(filterType)
	} else {
		s.reply.Status("none")
	}
	return nil
}

// GET key
func (s *Session) get(args [][]byte) error {
	if s.keys.Exists(args[1]) {
		return resp.Error("WRONGTYPE Operation against a key holding the wrong kind of value")
	}
	s.reply.Null()
	return nil
}

// RENAME key newkey
func (s *Session) rename(args [][]byte) error {
	_, err := s.keys.Rename(args[1], args[2], true)
	return s.okUnless(renameError(err))
}

// RENAMENX key newkey
func (s *Session) renameNX(args [][]byte) error {
	renamed, err := s.keys.Rename(args[1], args[2], false)
	return s.flagUnless(renamed, renameError(err))
}

func renameError(err error) error {
	if errors.Is(err, keyspace.ErrNotFound) {
		return errors.New("no such key")
	}
	return err
}

func (s *Session) flagUnless(flag bool, err error) error {
	if err == nil {
		s.reply.Flag(flag)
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
		case is(option, "match"):
			options.pattern = value
		case is(option, "type"):
			options.wanted = strings.EqualFold(string(value), filterType)
		case is(option, "count") && !isNumber:
			return options, errNotInteger
		case is(option, "count") && count > 0:
			options.count = int(min(count, math.MaxInt))
		default:
			return options, errSyntax
		}
	}
	return options, nil
}

// SCAN cursor [MATCH pattern] [COUNT count] [TYPE type]
func (s *Session) scan(args [][]byte) error {
	options, err := parseScan(args)
	if err != nil {
		return err
	}
	keys, cursor, err := s.affordablePage(options)
	if err != nil {
		return err
	}
	if !options.wanted {
		keys = nil
	}
	s.reply.Array(2)
	s.reply.String(strconv.FormatUint(cursor, 10))
	s.reply.Strings(keys)
	return nil
}

// KEYS pattern
func (s *Session) listKeys(args [][]byte) error {
	keys, _, err := s.matchKeys(args[1], 0, math.MaxInt)
	if err != nil {
		return err
	} else if !s.affordReply(keysReply(keys)) {
		return errNoRoom
	}
	s.reply.Strings(keys)
	return nil
}

// matchKeys matches after it has let go of the keyspace, so that a slow pattern delays nobody else.
func (s *Session) matchKeys(pattern []byte, cursor uint64, count int) (keys []string, next uint64, err error) {
	matches, err := matcher(pattern)
	if err != nil {
		return nil, 0, err
	}
	next = s.keys.Scan(cursor, count, func(key string) { keys = append(keys, key) })
	return slices.DeleteFunc(keys, func(key string) bool { return !matches(key) }), next, nil
}

func matcher(pattern []byte) (func(string) bool, error) {
	if len(pattern) > maxPattern {
		return nil, fmt.Errorf("a pattern may have at most %d bytes", maxPattern)
	}
	text := string(pattern)
	return func(name string) bool { return glob.Match(text, name) }, nil
}

// DBSIZE
func (s *Session) dbSize([][]byte) error {
	s.reply.Int(int64(s.keys.Len()))
	return nil
}

// FLUSHDB [ASYNC|SYNC]
// FLUSHALL [ASYNC|SYNC]
func (s *Session) flush(args [][]byte) error {
	if err := checkFlush(args); err != nil {
		return err
	}
	return s.okUnless(s.keys.Flush(is(args[0], "flushall")))
}

func checkFlush(args [][]byte) error {
	if len(args) > 2 || len(args) == 2 && !is(args[1], "async") && !is(args[1], "sync") {
		return errSyntax
	}
	return nil
}

// MEMORY USAGE key [SAMPLES count]
func (s *Session) memoryUsage(args [][]byte) error {
	for options := args[3:]; len(options) > 0; options = options[2:] {
		if len(options) < 2 || !is(options[0], "samples") {
			return errSyntax
		}
		if samples, ok := resp.ParseInt(options[1]); !ok {
			return errNotInteger
		} else if samples < 0 {
			return errSyntax
		}
	}
	if bytes, ok := s.keys.MemoryUsage(args[2]); ok {
		s.reply.Int(bytes)
	} else {
		s.reply.Null()
	}
	return nil
}
