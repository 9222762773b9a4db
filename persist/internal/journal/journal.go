package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/storage"
)

const (
	syncInterval  = time.Second
	retryInterval = 100 * time.Millisecond
)

// ErrUnwritable is wrapped by every error that refuses or fails a change.
var ErrUnwritable = storage.ErrUnwritable

var errClosed = errors.New("the journal is closed")

// Options say where a journal is.
type Options struct {
	FS     vfs.FS
	Dir    string
	Logger *slog.Logger
	// FirstSegmentSize is the size from which segments grow. Zero means 64 KiB.
	FirstSegmentSize int64
	// PermitSpare, unless nil, is asked before a segment is made that no claim needs yet.
	PermitSpare Permit
	// Replayed, unless nil, is called by Open once all records are applied, before it changes any file.
	Replayed func() error
}

// A Start is where replay begins: at Position, which lies in Segment or after it.
type Start struct {
	Segment  uint64
	Position uint64
}

// A Journal holds the records of a single node's [keyspace.Log], or those of a group's log.
//
// Always synced ≤ written ≤ tail. No record is dropped before a file or a
// snapshot holds it, so a change that failed becomes durable once the disk works.
//
// Always tail + claimed ≤ limit, but for a claim that is being decided. So a record
// whose claim was granted is written into space that the journal has already.
//
// The locks are taken in the order syncMu, growMu, writeMu, mu.
type Journal struct {
	Options
	lazy    atomic.Bool           // Wait does not sync
	refusal atomic.Pointer[error] // what Writable returns

	tail, written, synced atomic.Uint64
	claimed               atomic.Int64 // bytes set aside for records that are not yet appended
	limit                 atomic.Int64 // the position up to which the segments have room
	syncs                 atomic.Uint64
	diskBytes             atomic.Int64

	mu      sync.Mutex
	pending []byte // room for a header, then the records up to tail; guarded by mu

	waiters waiters

	syncMu  sync.Mutex // a failed fsync is reported to one caller only, so there is one at a time
	writeMu sync.Mutex
	files   // guarded by writeMu

	growMu      sync.Mutex  // held while a segment is made
	marker      uint64      // the number in the marker's name; guarded by growMu
	nextSize    int64       // guarded by growMu
	closed      bool        // guarded by growMu
	spareWanted chan uint64 // the segment that a spare is to follow

	stop       chan struct{}
	background sync.WaitGroup
}

// SetLazy makes Wait return once the operating system has the records, without
// a sync. The journal is synced every second either way.
func (j *Journal) SetLazy(lazy bool) { j.lazy.Store(lazy) }

// Lazy returns what [Journal.SetLazy] set.
func (j *Journal) Lazy() bool { return j.lazy.Load() }

// Syncs returns how often the journal was synced.
func (j *Journal) Syncs() uint64 { return j.syncs.Load() }

// DiskBytes returns the size of the segments.
func (j *Journal) DiskBytes() int64 { return j.diskBytes.Load() }

// Writable returns an error while the disk fails the journal.
func (j *Journal) Writable() error {
	if refusal := j.refusal.Load(); refusal != nil {
		return *refusal
	}
	return nil
}

// Tail implements [keyspace.Log].
func (j *Journal) Tail() keyspace.Position { return keyspace.Position(j.tail.Load()) }

// Append implements [keyspace.Log].
func (j *Journal) Append(record []byte) keyspace.Position {
	j.mu.Lock()
	before := len(j.pending)
	// With room for the padding and the mark, a huge record is copied only once.
	j.pending = slices.Grow(j.pending, binary.MaxVarintLen64+len(record)+2*headerSize)
	j.pending = append(binary.AppendUvarint(j.pending, uint64(len(record))), record...)
	tail := j.tail.Add(uint64(len(j.pending) - before))
	j.mu.Unlock()
	return keyspace.Position(tail)
}

// refuse stops further changes, and returns the error that they get.
func (j *Journal) refuse(cause error) error {
	err := fmt.Errorf("%w: %w", ErrUnwritable, cause)
	if j.refusal.Swap(&err) == nil {
		j.Logger.Error("refusing writes; lookups go on", "error", cause)
	}
	return err
}

// run syncs what nobody waits for, and ends a refusal when its cause has gone.
func (j *Journal) run() {
	syncTicker, retryTicker := time.NewTicker(syncInterval), time.NewTicker(retryInterval)
	defer syncTicker.Stop()
	defer retryTicker.Stop()
	for {
		select {
		case <-j.stop:
			return
		case <-syncTicker.C:
			_ = j.Sync() // a failure becomes the refusal
		case <-retryTicker.C:
			j.resume()
		}
	}
}

func (j *Journal) resume() {
	refusal := j.refusal.Load()
	if refusal == nil || j.Sync() != nil {
		return
	}
	if j.refusal.CompareAndSwap(refusal, nil) {
		j.Logger.Info("accepting writes again")
	}
}

// Close syncs the journal and closes its files.
func (j *Journal) Close() error {
	close(j.stop)
	j.background.Wait()
	err := j.Sync()

	j.syncMu.Lock()
	defer j.syncMu.Unlock()
	j.growMu.Lock()
	defer j.growMu.Unlock()
	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	if err == nil && j.current < len(j.segments) {
		err = j.segments[j.current].file.SyncData() // the mark that says so
	}
	j.waiters.pacer.Close()
	for _, segment := range j.segments {
		segment.close()
	}
	j.closed, j.syncFailure = true, fmt.Errorf("%w: %w", ErrUnwritable, errClosed)
	closed := j.syncFailure
	j.refusal.Store(&closed)
	return err
}
