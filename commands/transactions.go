package commands

import (
	"errors"

	"github.com/bloomd-io/bloomd/internal/route"
	"github.com/bloomd-io/bloomd/internal/session"
)

// MULTI
func multi(s *session.Session, _ [][]byte) error {
	if s.InTransaction() {
		return errors.New("MULTI calls can not be nested")
	}
	s.OpenTransaction()
	return okUnless(s, nil)
}

// EXEC
func execute(s *session.Session, _ [][]byte) error {
	if !s.InTransaction() {
		return errors.New("EXEC without MULTI")
	}
	return s.RunTransaction()
}

func execAccess(s *session.Session, _ [][]byte) route.Access { return s.TransactionAccess() }

// DISCARD
func discard(s *session.Session, _ [][]byte) error {
	if !s.InTransaction() {
		return errors.New("DISCARD without MULTI")
	}
	s.EndTransaction()
	return okUnless(s, nil)
}

// WATCH key [key ...]
func watchKeys(s *session.Session, args [][]byte) error {
	if s.InTransaction() {
		return errors.New("WATCH inside MULTI is not allowed")
	}
	s.Watch(args[1:])
	return okUnless(s, nil)
}

func watchAccess(s *session.Session, _ [][]byte) route.Access {
	if s.InTransaction() {
		return route.Local // it is an error
	}
	return route.LeaderRead
}

// UNWATCH
func unwatch(s *session.Session, _ [][]byte) error {
	s.StopWatching()
	return okUnless(s, nil)
}
