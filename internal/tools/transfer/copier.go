package transfer

import (
	"context"
	"errors"
	"fmt"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
)

// maxNamed is how many filters are named in notes. The rest are only counted.
const maxNamed = 10

// Why a filter is left out while the copy goes on.
var (
	errExists     = errors.New("the destination has this key already")
	errGone       = errors.New("it expired or was deleted")
	errUnfinished = errors.New("it is half loaded")
	errChanged    = transient{errors.New("it was replaced each time that it was read")}
)

const valkeyBloomType = "bloomfltr"

var errValkeyBloom = refusal{errors.New("it is a filter of valkey-bloom, whose hash and layout bloomd does not have: add its items again")}

// A refusal is the failure of one filter. The copy goes on with the others.
type refusal struct{ error }

// A transient is a failure of one filter that may not recur if it is read again.
type transient struct{ error }

func isTransient(err error) bool {
	_, ok := errors.AsType[transient](err)
	return ok
}

// A Report counts what became of the source's keys.
type Report struct {
	Copied     int
	Merged     int            // of those, into a filter that the destination had
	OverRate   int            // of those, with a higher error rate than was asked for
	Bytes      uint64         // of bitmap, read so far
	Existing   int            // left as the destination had them
	Failed     int            // each for a reason of its own
	Gone       int            // expired or deleted before they arrived
	Unfinished int            // half loaded at the source
	OtherTypes map[string]int // by the name that TYPE gives
}

// A copier takes filters from a source, sends them to the destination in batches, and counts the outcomes.
type copier struct {
	Options
	destination destination
	report      Report
	selected    int

	into *int // the database that the destination names
	from *int // the one whose filters go there

	batch []*filter
	bytes uint64 // in batch
}

// add copies a filter, now or with a later batch. For a large one it may return
// a transient, and then has recorded nothing: the source may read it again.
func (c *copier) add(ctx context.Context, f *filter) error {
	c.selected++
	if err := c.place(f); err != nil {
		return errors.Join(err, c.flush(ctx))
	}
	c.meter(ctx, f)
	large := isLarge(f.plan)
	if len(c.batch) > 0 && (large || c.batch[0].Database != f.Database) {
		if err := c.flush(ctx); err != nil {
			return err
		}
	}
	c.batch, c.bytes = append(c.batch, f), c.bytes+f.plan.Size()
	if len(c.batch) < batchFilters && c.bytes <= batchBytes {
		return ctx.Err()
	}
	return c.flush(ctx)
}

// place gives a filter the database and the key that it has at the destination.
func (c *copier) place(f *filter) error {
	if c.As != nil {
		f.Key = *c.As
	}
	if c.into == nil {
		return nil
	}
	if c.from == nil {
		c.from = new(f.Database)
	}
	if *c.from != f.Database {
		return fmt.Errorf("the source has filters in databases %d and %d, and the destination names one: "+
			"leave the number out of its URL to keep them apart, or choose with --database", *c.from, f.Database)
	}
	f.Database = *c.into
	return nil
}

// meter makes the reading of a filter's pieces show progress, and stop when the copy is cancelled.
func (c *copier) meter(ctx context.Context, f *filter) {
	pieces := f.pieces
	f.pieces = func(yield func(dump.Piece, error) bool) {
		for piece, err := range pieces {
			if err == nil {
				err = ctx.Err()
			}
			c.report.Bytes += uint64(len(piece.Data))
			if isLarge(f.plan) {
				c.progress()
			}
			if !yield(piece, err) {
				return
			}
		}
	}
}

func (c *copier) flush(ctx context.Context) error {
	batch := c.batch
	c.batch, c.bytes = nil, 0
	if len(batch) == 0 {
		return nil
	}
	defer c.progress()
	if err := c.destination.write(ctx, batch); err != nil {
		return err
	}
	var fatal error
	for _, f := range batch {
		if isTransient(f.err) {
			return f.err
		}
		if f.union != nil {
			c.countUnion(f.Key, *f.union)
		}
		if !c.count(f.Key, f.err) && fatal == nil {
			fatal = fmt.Errorf("copying %.200q: %w", f.Key, f.err)
		}
	}
	return fatal
}

// count records a key's outcome. It returns false for one that must end the copy.
func (c *copier) count(key string, outcome error) bool {
	var tally *int
	switch _, refused := errors.AsType[refusal](outcome); {
	case outcome == nil:
		c.report.Copied++
		return true
	case errors.Is(outcome, errGone):
		c.report.Gone++
		return true
	case errors.Is(outcome, errExists):
		tally = &c.report.Existing
	case errors.Is(outcome, errUnfinished):
		tally = &c.report.Unfinished
	case refused || isTransient(outcome):
		tally = &c.report.Failed
	default:
		return false
	}
	// A merge names every key that it leaves out, since the user has to deal with each.
	if *tally++; *tally <= maxNamed || c.Merge {
		c.note("%.200q is not %s: %v", key, c.verb(), outcome)
	}
	return true
}

func (c *copier) countUnion(key string, u union) {
	if c.report.Merged++; u.estimatedRate > u.askedRate {
		c.report.OverRate++
		c.note("%.200q is merged, and its estimated error rate of %.3g is over the %g asked for", key, u.estimatedRate, u.askedRate)
	}
}

// leave counts a filter that the source could not read.
func (c *copier) leave(key string, reason error) {
	c.selected++
	c.count(key, reason)
}

// skipType counts a key that holds no filter of RedisBloom's.
func (c *copier) skipType(key, name string) {
	// Clients reach these with the same BF.* commands, so a move without them would deny their items.
	if name == valkeyBloomType {
		c.leave(key, errValkeyBloom)
		return
	}
	if c.report.OtherTypes == nil {
		c.report.OtherTypes = map[string]int{}
	}
	c.report.OtherTypes[name]++
}

func (c *copier) progress() {
	if c.Progress != nil {
		c.Progress(&c.report)
	}
}

func (c *copier) verb() string {
	if c.listing {
		return "listed"
	}
	return "copied"
}
