// Package filter keeps a Bloom filter that holds every key of a database, or
// else knows that it does not.
package filter

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// ErrIncomplete says that there is no filter whose denials can be trusted.
var ErrIncomplete = errors.New("the filter is missing or incomplete")

// ErrRefused is wrapped by the error of a Cover that did not run its commit.
var ErrRefused = errors.New("guard: nothing was written, because the filter did not take the key")

func refused(cause error) error { return fmt.Errorf("%w: %w", ErrRefused, cause) }

// A Scan hands every key of the database to add.
type Scan func(ctx context.Context, add func(keys []string) error) error

// A Filter is safe for concurrent use, but for Rebuild, which its owner runs
// one at a time.
type Filter interface {
	// MayContain answers false only for keys that the database does not hold.
	MayContain(ctx context.Context, keys []string) ([]bool, error)
	// Add adds the keys of rows that are already committed.
	Add(ctx context.Context, keys []string) error
	// Cover adds keys and then runs commit. No rebuild drops them meanwhile,
	// although its scan cannot see their rows yet.
	Cover(ctx context.Context, keys []string, commit func(context.Context) error) error
	// State says what shape the filter is in.
	State(ctx context.Context) (State, error)
	// Rebuild replaces the filter with a new one, which is filled from scan.
	// Unless forced, it does so only if that is due and nobody else is at it.
	Rebuild(ctx context.Context, scan Scan, force bool) error
}

// State is the shape of a filter.
type State int

// A rebuild is due in every state but Current.
const (
	Incomplete State = iota
	Aged             // complete, but older than Config.MaxAge
	Current
)

// Config describes the filters to build.
type Config struct {
	ErrorRate float64
	Capacity  uint64
	MaxAge    time.Duration // 0: no limit
}

// capacityAfter leaves room for growth above the last filter's count.
func (c Config) capacityAfter(count uint64) uint64 {
	return max(c.Capacity, count+count/4)
}
