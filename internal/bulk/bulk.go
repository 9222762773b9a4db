// Package bulk adds the lines of a text to a filter on a server.
//
// One goroutine reads while another sends. Commands go one at a time, each with
// all that was read meanwhile, so items arrive in order and share the server's syncs.
package bulk

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/redis/go-redis/v9"
)

const (
	// A command takes no more batches once it has this many items or bytes.
	commandItems = 32 << 10
	commandBytes = 2 << 20
	// queuedBatches bounds what is read ahead.
	queuedBatches = 16
)

// Options say how to load. The zero value works.
type Options struct {
	// ErrorRate and Capacity are those of a new filter. Without a rate it gets the
	// server's default, and without a capacity the input's number of items, if that can be known.
	ErrorRate float64
	Capacity  uint64
	Trim      bool // spaces and tabs at the ends of lines

	Progress func(Report) // called often
	Note     func(string) // told what the user should know
}

func (o Options) note(format string, values ...any) {
	if o.Note != nil {
		o.Note(fmt.Sprintf(format, values...))
	}
}

// A Report counts what the server has acknowledged.
type Report struct {
	Items int64
	New   int64 // the items that the filter did not seem to hold
	Bytes int64 // of input, roughly
}

// Load adds each line of input to the filter at key, which it creates if need be.
// The report is valid with an error too. A read that blocks may outlast the call.
func Load(ctx context.Context, client *redis.Client, key string, input io.Reader, options Options) (Report, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	l := &loader{Options: options, client: client, key: key}
	err := l.run(ctx, input)
	return l.report, err
}

type loader struct {
	Options
	client *redis.Client
	key    string
	report Report
	args   []any
}

func (l *loader) run(ctx context.Context, input io.Reader) error {
	create, err := l.prepare(ctx, input)
	if err != nil {
		return err
	}
	feed := startFeed(ctx, input, l.Trim)
	for {
		batches, err := feed.take(ctx)
		// The filter is made only now, so that a failed export leaves no tiny one for the next load to grow.
		if create != nil && (err == nil || errors.Is(err, io.EOF) && l.Capacity != 0) {
			if err := create(); err != nil {
				return err
			}
			create = nil
		}
		if errors.Is(err, io.EOF) {
			for _, warning := range feed.oddities.Warnings() {
				l.note("%s", warning)
			}
			return nil
		} else if err != nil {
			return err
		}
		if err := l.send(ctx, batches); err != nil {
			return err
		}
		if l.Progress != nil {
			l.Progress(l.report)
		}
	}
}

func (l *loader) send(ctx context.Context, batches []*batch) error {
	// NOCREATE, or a filter deleted halfway would come back without the earlier lines.
	l.args = append(l.args[:0], "BF.INSERT", l.key, "NOCREATE", "ITEMS")
	for _, b := range batches {
		for i := range b.items {
			l.args = append(l.args, &b.items[i]) // A pointer needs no allocation to become an interface.
		}
	}
	command := redis.NewSliceCmd(ctx, l.args...)
	err := l.client.Process(ctx, command)
	if redis.HasErrorPrefix(err, "not found") {
		return errors.New("the filter expired or was deleted during the load")
	} else if err != nil {
		return stopped(batches[0].lines[0], err)
	}
	replies := command.Val()
	for _, b := range batches {
		for _, line := range b.lines {
			if len(replies) == 0 {
				return stopped(line, errors.New("the server's reply is too short"))
			}
			added, ok := replies[0].(int64)
			if !ok {
				return stopped(line, fmt.Errorf("%v", replies[0]))
			}
			l.report.Items++
			l.report.New += added
			replies = replies[1:]
		}
		l.report.Bytes = b.offset
	}
	return nil
}

func stopped(line int64, err error) error {
	return fmt.Errorf("stopped at line %d, with all lines before it loaded: %w", line, err)
}
