package keyspace

import (
	"errors"
	"math/bits"

	"github.com/bloomd-io/bloomd/internal/filter/stack"
)

// WithDefaults tells [Session.Add] to create a missing filter with the keyspace's defaults.
var WithDefaults = new(stack.Params)

// Contains sets found[i] to whether the filter may hold items[i]. A missing filter holds nothing.
func (s *Session) Contains(key []byte, items [][]byte, found []bool) error {
	s.beginRead()
	defer s.endRead()
	e := s.find(key)
	if e == nil {
		clear(found[:len(items)])
		return nil
	}
	if e.loading.Load() != nil {
		return ErrLoading
	}
	var now int64
	if e.stack.Windowed() && !s.k.following.Load() {
		now = s.k.clock.now()
	}
	stack.Contains(&e.stack, items, found, now)
	return nil
}

// Add adds items in order, sets added[i] to whether items[i] was new, and returns
// how many it dealt with. A missing filter is created with create, unless that is nil.
func (s *Session) Add(key []byte, items [][]byte, added []bool, create *stack.Params) (int, error) {
	return s.AddOrContain(key, items, 0, added, create)
}

// AddOrContain is Add, but only looks up the items that have their bit set in lookups.
// If any has, there are at most 64 items, and the first is an add.
func (s *Session) AddOrContain(key []byte, items [][]byte, lookups uint64, answers []bool, create *stack.Params) (int, error) {
	// The filter mostly exists, so the first try shares the locks and cannot create it.
	for how, params := shared, (*stack.Params)(nil); ; {
		n, err := s.add(how, key, items, lookups, answers, params)
		switch {
		case err == nil:
			return n, nil
		case errors.Is(err, ErrNotFound) && params != create:
			how, params = exclusive, create
		case errors.Is(err, stack.ErrRetireFirst):
			if err := s.moveWindow(key); err != nil {
				return 0, err
			}
		case !s.awaitMerge(err):
			return n, err
		}
	}
}

func (s *Session) add(how access, key []byte, items [][]byte, lookups uint64, answers []bool, create *stack.Params) (int, error) {
	defer s.endWrite(how)
	if err := s.beginWrite(how, s.claimForAdd(key, len(items))); err != nil {
		return 0, err
	}
	if err := s.checkMerging(key); err != nil {
		return 0, err
	}
	e, err := s.findWhole(key)
	missing := create != nil && errors.Is(err, ErrNotFound)
	if missing {
		params := *create
		if create == WithDefaults {
			params = s.k.Defaults()
		}
		if err = s.cover(addClaim(&params, len(items)).Plus(KeyClaim(key, 1))); err == nil {
			e, err = s.newFilter(key, params, 0, s.emptyBudget())
		}
	} else if err == nil && len(items) > fewItems {
		params := e.stack.Params() // the claim was made without the locks, so maybe for another filter
		err = s.cover(addClaim(&params, len(items)))
	}
	if err != nil {
		return 0, err
	}
	a := s.alter(e)
	a.unbound = missing
	n, err := 0, s.transaction.beforeAdd(e, len(items)-bits.OnesCount64(lookups))
	if err == nil && lookups == 0 {
		n, err = stack.Add(&e.stack, items, answers, &s.writer)
	} else if err == nil {
		n, err = stack.AddOrContain(&e.stack, items, lookups, answers, &s.writer)
	}
	s.finish(a)
	s.visit.added = s.visit.added || s.writer.Changed
	if missing {
		s.bind(e)
	}
	return n, s.abortIfShort(err)
}

// Reserve creates an empty filter.
func (s *Session) Reserve(key []byte, params stack.Params) error {
	defer s.endWrite(exclusive)
	if err := s.beginWrite(exclusive, KeyClaim(key, 1)); err != nil {
		return err
	}
	if s.find(key) != nil {
		return ErrExists
	}
	e, err := s.newFilter(key, params, 0, s.emptyBudget())
	if err == nil {
		s.bind(e)
	}
	return err
}

// Clear empties a filter, and keeps its parameters and expiry time.
func (s *Session) Clear(key []byte) error {
	defer s.endWrite(exclusive)
	if err := s.beginWrite(exclusive, ClearClaim(key)); err != nil {
		return err
	}
	old, err := s.findWhole(key)
	if err != nil {
		return err
	}
	e, err := s.newFilter(key, old.stack.Params(), old.expireAt, overdraft{&s.k.budget})
	if err != nil {
		return err
	}
	s.bind(e)
	return s.abortIfShort(s.transaction.afterClear(e))
}

func (s *Session) newFilter(key []byte, params stack.Params, expireAt int64, budget stack.Budget) (*entry, error) {
	return s.newEntry(s.db, key, expireAt, budget, func(e *entry, w *stack.Writer) error {
		if params.Window != 0 {
			w.Now = s.k.clock.now()
			_ = s.markClock(w.Now) // or the first add logs it
		}
		return e.stack.Init(params, w)
	})
}

// newEntry makes an entry that nobody else sees until bind, and records its creation.
func (s *Session) newEntry(db uint8, key []byte, expireAt int64, budget stack.Budget, build func(*entry, *stack.Writer) error) (*entry, error) {
	e := &entry{id: s.k.nextID, db: db, key: string(key), expireAt: expireAt}
	if err := budget.Take(e.overhead()); err != nil {
		return nil, s.abortIfShort(err)
	}
	usual := s.writer.Budget
	s.writer.Budget = budget
	err := build(e, &s.writer)
	if s.writer.Budget = usual; err != nil {
		budget.Hold(-e.overhead())
		return nil, s.abortIfShort(err)
	}
	s.k.touch(e)
	if s.record(effectCreate, e.id); s.writer.Recording {
		s.writer.Effects = e.appendState(s.writer.Effects)
	}
	return e, nil
}

func (s *Session) bind(e *entry) { s.publish(func() { s.k.bind(e) }) }

// inspect calls look on a filter, which is locked against adds meanwhile.
func (s *Session) inspect(key []byte, look func(*stack.Stack)) error {
	s.beginRead()
	defer s.endRead()
	e, err := s.findWhole(key)
	if err != nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	look(&e.stack)
	return nil
}

// Describe returns all of a filter but its bits.
func (s *Session) Describe(key []byte) (description stack.Description, err error) {
	err = s.inspect(key, func(filter *stack.Stack) { description = filter.Describe() })
	return description, err
}

// Measure is Describe, and also returns the figures that come from counting bits.
func (s *Session) Measure(key []byte) (description stack.Description, stats stack.Stats, err error) {
	err = s.inspect(key, func(filter *stack.Stack) { description, stats = filter.Describe(), filter.Measure() })
	return description, stats, err
}

// Count returns the number of items in a filter. A missing filter has none.
func (s *Session) Count(key []byte) (count uint64, err error) {
	err = s.inspect(key, func(filter *stack.Stack) { count = filter.Count() })
	if errors.Is(err, ErrNotFound) {
		return 0, nil
	}
	return count, err
}
