// Package filter keeps a Bloom filter of every key of a database, in this process or on a server.
// While the filter is known or suspected to lack keys, lookups get ErrUntrusted and no denial.
package filter

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// ErrUntrusted says that there is no filter whose denials can be trusted.
var ErrUntrusted = errors.New("the filter is missing or may lack keys")

// ErrShortScan is wrapped by the error of a Scan that fell far short of Draft.LastCount.
var ErrShortScan = errors.New("the scan yielded far fewer keys than the last")

// ErrRefused is wrapped by the error of a Cover that did not run its commit.
var ErrRefused = errors.New("guard: nothing was written, because the filter did not take the key")

func refused(cause error) error { return fmt.Errorf("%w: %w", ErrRefused, cause) }

// A Scan adds every key of the database to a draft, and returns their number.
type Scan func(ctx context.Context, draft Draft) (count uint64, err error)

// A Draft is a filter that is being built.
type Draft struct {
	Add       func(keys []string) error
	Holds     func(keys []string) ([]bool, error) // also those that writers added
	LastCount uint64                              // of the last scan, or 0
}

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
	// Distrust ends the use of the filter, and of one that is being built, until
	// a later rebuild. If other processes cannot be told now, State tries again.
	Distrust(ctx context.Context) error
	// ForgetRebuilds lets the next rebuild start at once, and find any number of keys.
	// One that is in progress does not count either.
	ForgetRebuilds(ctx context.Context) error
	// State reports whether the filter can be used, and whether it needs a rebuild.
	State(ctx context.Context) (State, error)
	// Rebuild replaces the filter with a new one, which is filled from scan.
	// Unless forced, it does so only if that is due and nobody else is at it.
	Rebuild(ctx context.Context, scan Scan, force bool) error
}

// State is the condition of a filter.
type State struct {
	Complete bool // a rebuild filled it
	Foreign  bool // that rebuild was for another key type, or before its server failed over
	Trusted  bool // it answers lookups
	Aged     bool // it is older than Config.MaxAge
	Paused   bool // the last repair was too recent for another
}

// Due reports whether it is time for a rebuild.
func (s State) Due() bool { return !s.Complete || s.Aged || !s.Trusted && !s.Paused }

func (s State) needsRepair() bool { return s.Complete && !s.Trusted }

// Config describes the filters to build.
type Config struct {
	KeyType   string // guards use only a filter that was built for theirs
	ErrorRate float64
	Capacity  uint64
	MaxAge    time.Duration // 0: no limit
}

// capacityAfter leaves room for growth above the last filter's count.
func (c Config) capacityAfter(count uint64) uint64 {
	return max(c.Capacity, count+count/4)
}
