// Package storage is what commands know of a data directory, so that they need not link Pebble.
package storage

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

var (
	// ErrUnwritable is wrapped by the error of every change that the disk has refused or failed.
	ErrUnwritable = errors.New("the disk cannot take this write")
	// ErrSaveInProgress refuses a background snapshot while one is being written.
	ErrSaveInProgress = errors.New("a snapshot is already being written")
)

// Status describes a data directory at one moment.
type Status struct {
	Fsync      Fsync
	WriteError error // why changes that free nothing are refused; nil if they are not
	SaveError  error // why the last snapshot failed; nil if it did not

	Saving           bool
	LastSave         time.Time // of the last success, or of the start
	LastSaveDuration time.Duration

	Saves, SaveFailures uint64
	Syncs               uint64 // of the journal

	JournalBytes, SnapshotBytes int64  // on the disk
	UnsavedBytes                int64  // of records since the last snapshot
	WrittenBytes                uint64 // of records since the start
}

// Fsync says how durable a change is when it is acknowledged.
type Fsync uint32

const (
	// Always acknowledges a change once it is on the disk.
	Always Fsync = iota
	// EverySec acknowledges a change once the operating system has it, and
	// syncs every second. That survives the end of the process, but not a power cut.
	EverySec
)

// String returns the mode's name in Redis's appendfsync setting.
func (f Fsync) String() string {
	if f == EverySec {
		return "everysec"
	}
	return "always"
}

// UnmarshalText accepts what String returns, in either case.
func (f *Fsync) UnmarshalText(text []byte) error {
	for _, mode := range []Fsync{Always, EverySec} {
		if strings.EqualFold(string(text), mode.String()) {
			*f = mode
			return nil
		}
	}
	return fmt.Errorf("appendfsync must be always or everysec, not %q", text)
}
