package keyspace

import (
	"errors"
	"slices"

	"github.com/bloomd-io/bloomd/internal/filter/stack"
)

const (
	// smallMerge is the most bitmap that a merge reads while it holds up other writers.
	smallMerge    = 1 << 20
	mergeAttempts = 3
)

var errInterrupted = errors.New("the destination was replaced again and again during the merge")

// Merge makes destination the union of itself, if it exists, and the sources, or changes nothing.
// With force it may break the error rate: see [stack.PlanUnion].
//
// A large merge goes in steps (see staging.go), and only adds and merges to the destination wait for it.
// A small one, or one in a transaction, changes the destination with one record.
func (s *Session) Merge(destination []byte, sources [][]byte, force bool) error {
	return s.retryMerge(func() error {
		m, err := s.beginMerge(destination, sources, force)
		if m != nil {
			err = s.mergeInSteps(m, force)
			s.endMerge(m)
		}
		return err
	})
}

// retryMerge repeats a merge or a copy that was interrupted, or had to wait for another.
func (s *Session) retryMerge(attempt func() error) (err error) {
	for attempts := 0; attempts < mergeAttempts; {
		if err = attempt(); errors.Is(err, errInterrupted) {
			attempts++
		} else if !s.awaitMerge(err) {
			break
		}
	}
	// A short request has made a large record. Wait for the log, or a pipeline of such requests would pile them up in memory.
	if err == nil && !s.atomic {
		_ = s.k.log.Wait(s.pending) // Commit waits again, and reports a failure
	}
	return err
}

// beginMerge returns a merge that has to go in steps, and does any other itself.
func (s *Session) beginMerge(destination []byte, sources [][]byte, force bool) (*merge, error) {
	defer s.endWrite(exclusive)
	if err := s.beginWrite(exclusive, KeyClaim(destination, 1)); err != nil {
		return nil, err
	}
	if err := s.checkMerging(destination); err != nil {
		return nil, err
	}
	m, err := s.findInputs(destination, sources)
	if err != nil {
		return nil, err
	}
	var total, largest uint64
	for _, view := range m.views {
		total, largest = total+view.Bytes(), max(largest, view.Bytes())
	}
	all := &s.k.merges
	// With no record to make, the destination can change in place, which takes no memory.
	inPlace := !s.writer.Recording && m.destination != nil && !s.k.budget.hasRoom(int64(largest)) && len(all.running) == 0
	if s.atomic || total <= smallMerge || inPlace {
		return nil, s.mergeAtOnce(m, force)
	}
	return all.begin(m)
}

func (s *Session) findInputs(destination []byte, sources [][]byte) (*merge, error) {
	m, seen := &merge{name: name{s.db, string(destination)}}, map[*entry]bool{}
	for i, key := range slices.Concat([][]byte{destination}, sources) {
		e, err := s.findWhole(key)
		switch {
		case i == 0 && errors.Is(err, ErrNotFound) && len(sources) > 0:
		case err != nil:
			return nil, err
		case !seen[e]:
			m.inputs, m.views, seen[e] = append(m.inputs, e), append(m.views, e.stack.View()), true
		}
		if i == 0 {
			m.destination = e
		}
	}
	if m.destination != nil {
		s.tellMirrors(m.destination, nil) // even a merge that changes nothing waits for the mirrors, as an add of a known item does
	}
	return m, nil
}

func (s *Session) mergeAtOnce(m *merge, force bool) error {
	union, err := stack.PlanUnion(m.views, force)
	if err != nil || m.destination != nil && !union.Changes() {
		return err
	}
	result, key := union.Description(), []byte(m.name.key)
	if err := s.cover(BitsClaim(int64(result.Bytes()), len(result.Layers)).Plus(KeyClaim(key, 1))); err != nil {
		return err
	}
	if err := s.transaction.beforeMerge(m.destination); err != nil {
		return s.abortIfShort(err)
	}
	start, e := len(s.writer.Effects), m.destination
	if m.destination == nil {
		if e, err = s.newEmpty(m.name.db, key, 0, result); err != nil {
			return err
		}
	}
	a := s.alter(e)
	a.unbound = m.destination == nil
	if err = union.Apply(&e.stack, &s.writer); err != nil {
		a.start = start // which takes back the creation too
	}
	s.finish(a)
	if a.unbound && err != nil {
		s.k.discard(e)
	} else if a.unbound {
		s.bind(e)
	}
	return s.abortIfShort(err)
}

func (s *Session) mergeInSteps(m *merge, force bool) error {
	union, err := stack.PlanUnion(m.views, force)
	if err != nil || m.destination != nil && !union.Changes() {
		s.beginRead()
		defer s.endRead()
		if m.interrupted {
			return errInterrupted
		}
		return err
	}
	if err := s.build(m, union); err != nil {
		return err
	}
	return s.place(m)
}

// build makes a merge's result.
func (s *Session) build(m *merge, union *stack.Union) error {
	if err := s.stage(m, union.Description()); err != nil {
		return err
	}
	err := s.fillResult(m, stepClaim, func() (bool, error) { return union.Fill(&m.result.stack, &s.writer), nil })
	if err != nil {
		return err
	}
	views := make([]stack.View, len(m.inputs))
	s.beginRead() // so that no transaction is under way, whose adds may be taken back
	for i, e := range m.inputs {
		e.mu.Lock()
		views[i] = e.stack.View()
		e.mu.Unlock()
	}
	s.endRead()
	counts := BitsClaim(0, len(m.result.stack.Levels())+1)
	return s.changeResult(m, counts, func() error { return union.Recount(&m.result.stack, views, &s.writer) })
}

// place gives a merge's result the destination's name and expiry time, unless the destination has changed.
func (s *Session) place(m *merge) error {
	defer s.endWrite(exclusive)
	if err := s.beginWrite(exclusive, KeyClaim([]byte(m.name.key), 0)); err != nil {
		return err
	}
	e, old := m.result, s.find([]byte(m.name.key))
	if e.dead || old != m.destination || old != nil && !old.stack.View().Equal(m.views[0]) {
		return errInterrupted
	}
	var expireAt int64
	if old != nil {
		expireAt = old.expireAt
	}
	return s.unstage(m, old, expireAt, func() { s.k.dumps.pass(old, e) })
}
