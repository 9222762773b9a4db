package task

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"
)

// ErrPanic is wrapped by the error of a function that panicked.
var ErrPanic = errors.New("guard: panic")

// Call returns f's result, or an error as soon as ctx ends or the timeout
// passes, even if f ignores its context, as go-redis does by default. A result
// that comes too late goes to abandoned, if that is not nil.
func Call[T any](ctx context.Context, g *Group, timeout time.Duration, f func(context.Context) (T, error), abandoned func(T)) (T, error) {
	type result struct {
		value T
		err   error
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	results := make(chan result) // unbuffered, so a result is either received or abandoned
	g.Go(func() {
		r := result{err: fmt.Errorf("%w: runtime.Goexit was called", ErrPanic)}
		defer func() {
			select {
			case results <- r:
			case <-ctx.Done():
				if abandoned != nil {
					abandoned(r.value)
				}
			}
		}()
		r.err = Safely(func() (err error) {
			r.value, err = f(ctx)
			return err
		})
	})
	select {
	case r := <-results:
		return r.value, r.err
	case <-ctx.Done():
		var zero T
		return zero, ctx.Err()
	}
}

// Do is Call for a function without a result.
func Do(ctx context.Context, g *Group, timeout time.Duration, f func(context.Context) error) error {
	_, err := Call(ctx, g, timeout, func(ctx context.Context) (struct{}, error) { return struct{}{}, f(ctx) }, nil)
	return err
}

// Allowance returns the timeout for a round trip with many keys: one more timeout for each 1,000.
func Allowance(timeout time.Duration, keys int) time.Duration {
	return timeout + timeout/1000*time.Duration(keys)
}

// Safely turns a panic in f into an error that holds the stack.
func Safely(f func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("%w: %v\n%s", ErrPanic, value, debug.Stack())
		}
	}()
	return f()
}

// Repeat calls f once per period until ctx ends.
func Repeat(ctx context.Context, period time.Duration, f func()) {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			f()
		case <-ctx.Done():
			return
		}
	}
}

// Sleep waits for d, or returns ctx's error.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
