// Package notify has two ways to wake goroutines that, unlike a sync.Cond, work in a select.
package notify

import "sync"

// A Signal wakes all goroutines that wait for a condition that may have changed. Its zero value is ready.
type Signal struct {
	mu    sync.Mutex
	fired chan struct{} // nil while nobody waits
}

// Next returns a channel that the next Fire closes. Take it before looking at the condition.
func (s *Signal) Next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fired == nil {
		s.fired = make(chan struct{})
	}
	return s.fired
}

// Fire wakes all who wait.
func (s *Signal) Fire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fired != nil {
		close(s.fired)
		s.fired = nil
	}
}

// A Wakeup tells one goroutine, which receives from it, that it has work.
type Wakeup chan struct{}

// NewWakeup returns a Wakeup that has not been woken.
func NewWakeup() Wakeup { return make(Wakeup, 1) }

// Wake never blocks. Calls that come before the goroutine has received count as one.
func (w Wakeup) Wake() {
	select {
	case w <- struct{}{}:
	default:
	}
}
