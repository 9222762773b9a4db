package consensus

import "sync"

// A Signal wakes those who wait for a condition that may have changed. Its zero value is ready.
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
