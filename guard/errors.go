package guard

import (
	"errors"
	"fmt"

	"github.com/bloomd-io/bloomd/guard/internal/filter"
	"github.com/bloomd-io/bloomd/guard/internal/task"
)

// Errors to test for with [errors.Is].
var (
	// ErrNotFound is what a loader returns for a row that does not exist, and
	// what a lookup returns for it.
	ErrNotFound = errors.New("guard: not found")
	// ErrInvalidKey is returned for a key that fails [Options.Valid]. It also matches [ErrNotFound].
	ErrInvalidKey = fmt.Errorf("%w: invalid key", ErrNotFound)
	// ErrOverloaded says that a row was not loaded, because the load would have
	// exceeded the [Limit] or the database's circuit breaker is open.
	ErrOverloaded = errors.New("guard: the database is overloaded")
	// ErrBusy says that another caller is loading the key, and that either
	// [Options.NoWait] is set or the wait for another process took too long.
	ErrBusy = errors.New("guard: the key is being loaded")
	// ErrBlocked is returned to a caller that is blocked. See [WithCaller].
	ErrBlocked = errors.New("guard: the caller is blocked")
	// ErrPanic reports a panic, with its stack, in a loader, a scan or a codec.
	ErrPanic = task.ErrPanic
	// ErrWriteRefused says that a write did not run, because its key could not
	// be added to the filter. It is safe to try again.
	ErrWriteRefused = filter.ErrRefused
	// ErrInvalidation says that a change was committed, but that other processes may not know yet.
	// The guard keeps trying; the write itself must not be repeated.
	ErrInvalidation = errors.New("guard: the invalidation failed")
	// ErrIncompleteScan says that a rebuild was abandoned, because [Options.Scan] left
	// out a row that exists, or yielded fewer than half as many keys as the last scan.
	ErrIncompleteScan = errors.New("guard: the scan is incomplete")
	// ErrClosed is returned after Close.
	ErrClosed = errors.New("guard: closed")
)
