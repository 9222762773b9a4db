// Package commands is the table of Redis commands and their handlers: arguments in, reply out.
// Package internal/session brings each request to its handler.
//
// It is a part of package server, and its API may change with any release.
package commands

import (
	"bytes"
	"iter"
	"slices"

	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/session"
)

// redisVersion is the version of Redis whose commands these follow. Clients choose features by it.
const redisVersion = "7.4.0"

const (
	errSyntax     = resp.Error("ERR syntax error")
	errNotInteger = resp.Error("ERR value is not an integer or out of range")
)

// pairs yields each option with its value. The number of words must be even.
func pairs(words [][]byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(option, value []byte) bool) {
		for pair := range slices.Chunk(words, 2) {
			if !yield(pair[0], pair[1]) {
				return
			}
		}
	}
}

// okUnless replies OK, unless there is an error, which it returns for the session to reply with.
func okUnless(s *session.Session, err error) error {
	if err == nil {
		s.Reply.OK()
	}
	return err
}

// intUnless is okUnless for an integer.
func intUnless(s *session.Session, n int64, err error) error {
	if err == nil {
		s.Reply.Int(n)
	}
	return err
}

// flagUnless is okUnless for 1 or 0.
func flagUnless(s *session.Session, flag bool, err error) error {
	if err == nil {
		s.Reply.Flag(flag)
	}
	return err
}

// checkOneOption is for the subcommands that take at most one argument.
func checkOneOption(args [][]byte) error {
	if len(args) > 3 {
		return resp.Errorf("unknown subcommand or wrong number of arguments for '%s'. Try %s HELP.", args[1], bytes.ToUpper(args[0]))
	}
	return nil
}

// optionalInt reads the argument of such a subcommand, or returns a default if there is none.
func optionalInt(args [][]byte, missing int64) (n int64, ok bool) {
	if len(args) > 2 {
		return resp.ParseInt(args[2])
	}
	return missing, true
}
