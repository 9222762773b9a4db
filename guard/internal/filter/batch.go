package filter

import (
	"context"
	"sync"

	"github.com/bloomd-io/bloomd/guard/internal/task"
)

// One batch can gather while the other is on the wire.
const maxSenders = 2

// A batcher turns concurrent lookups into one round trip. It has no timer: a batch
// grows only while all senders are busy. No lookup joins a batch that has been sent,
// so each answer reflects every add that finished before its lookup began.
type batcher struct {
	tasks *task.Group
	send  func(keys []string) ([]bool, error)

	mu        sync.Mutex
	gathering *batch
	senders   int
	lastSize  int // in keys: a guess at that of the next batch
}

type batch struct {
	keys  []string
	done  chan struct{}
	found []bool
	err   error
}

func (b *batcher) ask(ctx context.Context, keys []string) ([]bool, error) {
	b.mu.Lock()
	if b.gathering == nil {
		b.gathering = &batch{keys: make([]string, 0, b.lastSize), done: make(chan struct{})}
		if b.senders < maxSenders {
			b.senders++
			b.tasks.Go(b.drain)
		}
	}
	mine, first := b.gathering, len(b.gathering.keys)
	mine.keys = append(mine.keys, keys...)
	b.mu.Unlock()

	select {
	case <-mine.done:
		if mine.err != nil {
			return nil, mine.err
		}
		return mine.found[first : first+len(keys)], nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (b *batcher) drain() {
	for next := b.take(); next != nil; next = b.take() {
		next.found, next.err = b.send(next.keys)
		close(next.done)
	}
}

// take returns the gathered batch, or nil and retires the sender.
func (b *batcher) take() *batch {
	b.mu.Lock()
	defer b.mu.Unlock()
	next := b.gathering
	b.gathering = nil
	if next == nil {
		b.senders--
	} else {
		b.lastSize = min(len(next.keys), maxItems)
	}
	return next
}
