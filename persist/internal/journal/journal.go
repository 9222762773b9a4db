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

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	syncInterval  = time.Second
	retryInterval = 100 * time.Millisecond
)

// ErrUnwritable is wrapped by every error that refuses or fails a change.
var ErrUnwritable = errors.New("writes are refused until the disk takes them again")

// Options say where a journal is.
type Options struct {
	FS     vfs.FS
	Dir    string
	Logger *slog.Logger
	// FirstSegmentSize is the size from which segments grow. Zero means 64 KiB.
	FirstSegmentSize int64
}

// A Start is where replay begins: at Position, which lies in Segment or after it.
type Start struct {
	Segment  uint64
	Position uint64
}

// A Journal is the [keyspace.Log] of a single node.
//
// Always synced ≤ written ≤ tail. No record is dropped before a file or a
// snapshot holds it, so a change that failed becomes durable once the disk works.
//
// The locks are taken in the order syncMu, writeMu, mu.
type Journal struct {
	Options
	lazy    atomic.Bool           // Wait does not sync
	refusal atomic.Pointer[error] // what Writable returns

	tail, written, synced atomic.Uint64
	syncs                 atomic.Uint64
	diskBytes             atomic.Int64

	mu      sync.Mutex
	pending []byte // room for a header, then the records up to tail; guarded by mu

	group group

	syncMu  sync.Mutex // a failed fsync is reported to one caller only, so there is one at a time
	writeMu sync.Mutex
	files   // guarded by writeMu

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

// Writable implements [keyspace.Log].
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
	if refusal == nil || j.Sync() != nil || j.probe() != nil {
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
	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	if err == nil && j.current != nil {
		err = j.current.file.SyncData() // the mark that says so
	}
	j.group.pacer.Close()
	j.abandonSegments()
	for _, segment := range j.segments {
		segment.close()
	}
	j.doubt = fmt.Errorf("%w: the journal is closed", ErrUnwritable)
	closed := j.doubt
	j.refusal.Store(&closed)
	return err
}
