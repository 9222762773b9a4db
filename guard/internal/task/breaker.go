package task

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/sony/gobreaker/v2"
)

// A Breaker stops calls to a service that keeps failing.
type Breaker = gobreaker.TwoStepCircuitBreaker[struct{}]

// Policy says how the guard treats the services that it calls.
type Policy struct {
	Timeout  time.Duration // of a round trip to Redis or bloomd
	Failures int           // in a row, that open a breaker
	Cooldown time.Duration // until an open breaker lets a probe through
	Logger   *slog.Logger
}

// NewBreaker returns a closed breaker for the named service.
func (p Policy) NewBreaker(service string) *Breaker {
	return gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Name:        service,
		Timeout:     p.Cooldown,
		ReadyToTrip: func(counts gobreaker.Counts) bool { return int(counts.ConsecutiveFailures) >= p.Failures },
		IsExcluded:  func(err error) bool { return errors.Is(err, context.Canceled) },
		OnStateChange: func(service string, from, to gobreaker.State) {
			switch {
			case from == gobreaker.StateClosed:
				p.Logger.Warn("circuit breaker opened", "service", service)
			case to == gobreaker.StateClosed:
				p.Logger.Info("circuit breaker closed", "service", service)
			}
		},
	})
}

// Tripped reports whether the breaker is refusing some or all calls.
func Tripped(b *Breaker) bool { return b.State() != gobreaker.StateClosed }
