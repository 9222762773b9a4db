package replica

import (
	"context"
	"sync"
	"time"
)

// A signal wakes those who wait for a condition that may have changed.
type signal struct {
	mu    sync.Mutex
	fired chan struct{} // nil while nobody waits
}

func (s *signal) next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fired == nil {
		s.fired = make(chan struct{})
	}
	return s.fired
}

func (s *signal) fire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fired != nil {
		close(s.fired)
		s.fired = nil
	}
}

// await reports whether the condition came true before the timeout and the end of ctx.
func (s *signal) await(ctx context.Context, timeout time.Duration, condition func() bool) bool {
	if condition() {
		return true
	}
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	for fired := s.next(); !condition(); fired = s.next() {
		select {
		case <-fired:
		case <-timer.C:
			return condition()
		case <-ctx.Done():
			return condition()
		}
	}
	return true
}

// rounds shares one question to the network among all who wait for an answer.
// Unlike singleflight, nobody joins a round that has begun: its answer may be older than their request.
type rounds[T any] struct {
	turn sync.Mutex // held while a round runs

	mu     sync.Mutex
	coming *round[T] // guarded by mu
}

type round[T any] struct {
	done   chan struct{}
	answer T
	err    error
}

// join returns the result of a call of ask that began after join was called.
func (r *rounds[T]) join(ask func() (T, error)) (T, error) {
	r.mu.Lock()
	if joined := r.coming; joined != nil {
		r.mu.Unlock()
		<-joined.done
		return joined.answer, joined.err
	}
	own := &round[T]{done: make(chan struct{})}
	r.coming = own
	r.mu.Unlock()

	r.turn.Lock()
	defer r.turn.Unlock()
	r.mu.Lock()
	r.coming = nil
	r.mu.Unlock()
	own.answer, own.err = ask()
	close(own.done)
	return own.answer, own.err
}
