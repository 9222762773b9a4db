package bulk

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/bloomd-io/bloomd/internal/tools/lines"
)

const (
	// A command takes no more batches once it has this many items or bytes.
	commandItems = 32 << 10
	commandBytes = 2 << 20
	// These bound what is read ahead. A larger batch waits until the queue is empty.
	queuedBatches = 16
	queuedBytes   = 4 << 20
)

// errEnd follows the last group. It is not io.EOF, which a lost connection gives too.
var errEnd = errors.New("end of input")

// A feed reads the input on a goroutine of its own.
type feed struct {
	batches chan *lines.Batch
	room    *semaphore.Weighted
	read    atomic.Int64 // bytes of input
	// These may be read once batches is closed.
	err     error
	summary lines.Summary
}

func weight(b *lines.Batch) int64 { return int64(min(b.Size, queuedBytes)) }

func startFeed(ctx context.Context, input Input) *feed {
	f := &feed{batches: make(chan *lines.Batch, queuedBatches), room: semaphore.NewWeighted(queuedBytes)}
	go func() {
		defer close(f.batches)
		f.summary, f.err = input.scan(ctx, func(n int) { f.read.Add(int64(n)) }, func(b *lines.Batch) error {
			if err := f.room.Acquire(ctx, weight(b)); err != nil {
				return err
			}
			select {
			case f.batches <- b:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})
	}()
	return f
}

// take waits for a batch, and returns it with those behind it that fit one command. It ends with errEnd.
func (f *feed) take(ctx context.Context) (g group, err error) {
	for items, bytes := 0, 0; items == 0 || len(f.batches) > 0 && items < commandItems && bytes < commandBytes; {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case b, open := <-f.batches:
			if !open {
				return nil, cmp.Or(ctx.Err(), f.err, errEnd)
			}
			f.room.Release(weight(b))
			g, items, bytes = append(g, b), items+len(b.Items), bytes+b.Size
		}
	}
	return g, ctx.Err()
}
