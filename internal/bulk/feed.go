package bulk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/bloomd-io/bloomd/internal/lines"
)

// A batch is handed on when it has this many items or bytes, and whenever reading may block.
const (
	batchItems = 4 << 10
	batchBytes = 256 << 10
)

// A batch is some items, in order.
type batch struct {
	items  []string
	lines  []int64 // the number of each
	bytes  int
	offset int64 // how much input had been read
}

// A feed reads the input on a goroutine of its own.
type feed struct {
	batches chan *batch
	// These may be read once batches is closed.
	err      error
	oddities lines.Oddities
}

// A cancellable is an input that ends with its context.
type cancellable struct {
	ctx   context.Context
	input io.Reader
}

func (c cancellable) Read(buffer []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.input.Read(buffer)
}

// A batcher is the reading goroutine's state.
type batcher struct {
	cancellable
	batches chan<- *batch
	offset  int64

	text  []byte // the items of the next batch, joined
	ends  []int
	lines []int64
}

func startFeed(ctx context.Context, input io.Reader, trim bool) *feed {
	f := &feed{batches: make(chan *batch, queuedBatches)}
	go func() {
		defer close(f.batches)
		b := &batcher{cancellable: cancellable{ctx, input}, batches: f.batches}
		f.err = forEachItem(b, trim, func(item []byte, line int64) {
			f.oddities.Inspect(item, line)
			b.add(item, line)
		})
		b.flush()
	}()
	return f
}

func forEachItem(input io.Reader, trim bool, visit func(item []byte, line int64)) error {
	reader, err := lines.NewReader(input, trim)
	for err == nil {
		var item []byte
		if item, err = reader.Next(); err == nil {
			visit(item, reader.Line())
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return fmt.Errorf("reading the input: %w", err)
}

// take waits for a batch, and returns it with those behind it that fit one command. It ends with io.EOF.
func (f *feed) take(ctx context.Context) (batches []*batch, err error) {
	for items, bytes := 0, 0; items == 0 || len(f.batches) > 0 && items < commandItems && bytes < commandBytes; {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case b, open := <-f.batches:
			if !open {
				return nil, cmp.Or(ctx.Err(), f.err, io.EOF)
			}
			batches, items, bytes = append(batches, b), items+len(b.items), bytes+b.bytes
		}
	}
	// Once the load is cancelled, a batch may have been dropped.
	return batches, ctx.Err()
}

// Read hands on what it has first, so that the lines of a slow stream are not held back.
func (b *batcher) Read(buffer []byte) (int, error) {
	b.flush()
	n, err := b.cancellable.Read(buffer)
	b.offset += int64(n)
	return n, err
}

func (b *batcher) add(item []byte, line int64) {
	b.text = append(b.text, item...)
	b.ends, b.lines = append(b.ends, len(b.text)), append(b.lines, line)
	if len(b.ends) == batchItems || len(b.text) >= batchBytes {
		b.flush()
	}
}

func (b *batcher) flush() {
	if len(b.ends) == 0 {
		return
	}
	next := &batch{items: make([]string, len(b.ends)), lines: b.lines, bytes: len(b.text), offset: b.offset}
	text, start := string(b.text), 0
	for i, end := range b.ends {
		next.items[i], start = text[start:end], end
	}
	b.text, b.ends, b.lines = b.text[:0], b.ends[:0], make([]int64, 0, len(b.ends))
	select {
	case b.batches <- next:
	case <-b.ctx.Done():
	}
}
