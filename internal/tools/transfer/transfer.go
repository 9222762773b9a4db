// Package transfer copies filters between servers and files, and lists them.
//
// A source hands filters to a copier, which gathers the small ones into batches
// and passes a large one on alone, a piece at a time. A destination writes under
// a temporary name, and gives the real name only to what is whole.
package transfer

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"regexp"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/glob"
	"github.com/bloomd-io/bloomd/internal/tools/backup"
	"github.com/bloomd-io/bloomd/internal/tools/remote"
)

const (
	// A batch is sent when it has this many filters or bytes. A filter above batchBytes is large.
	batchFilters = 2000
	batchBytes   = dump.PieceSize
)

var (
	errSame       = errors.New("it is the same as the source")
	errAsNeedsKey = errors.New("--as names one filter: choose it with --key")
)

// An Endpoint is a server's URL or a local path.
type Endpoint struct {
	Address     string
	Credentials remote.Credentials
}

// Options say what to copy. The zero value copies everything and overwrites nothing.
type Options struct {
	Match    string  // a glob over keys
	Key      *string // the only key
	As       *string // its name at the destination
	Database *int    // the only database of the source
	Replace  bool
	Merge    bool // unite each filter with the one that the destination has

	Progress func(*Report) // called often
	Note     func(string)  // told what the user should know

	listing bool
}

func (o *Options) selects(label backup.Label) bool {
	return (o.Database == nil || *o.Database == label.Database) &&
		(o.Key == nil || *o.Key == label.Key) && (o.Match == "" || glob.Match(o.Match, label.Key))
}

func (o *Options) note(format string, values ...any) {
	if o.Note != nil {
		o.Note(fmt.Sprintf(format, values...))
	}
}

// A filter is one filter that is being copied.
type filter struct {
	backup.Label
	plan *dump.Plan
	// pieces can be ranged over once. Those of a large filter are read as they are asked for.
	pieces iter.Seq2[dump.Piece, error]
	// unsteady says that the source may fail halfway through the pieces without ending the copy, so a destination must be able to undo them.
	unsteady bool

	err   error  // why it was not copied
	union *union // what came of it, if it was merged
}

func isLarge(plan *dump.Plan) bool { return plan.Size() > batchBytes }

// inFormat returns the plan for writing the same filter in a format.
func inFormat(plan *dump.Plan, format dump.Format) *dump.Plan {
	if plan.Format == format {
		return plan
	}
	return dump.NewPlan(plan.Description, format)
}

type source interface {
	// read gives each selected filter to c.
	read(ctx context.Context, c *copier) error
	// list shows each selected filter, and has c count the other keys.
	list(ctx context.Context, c *copier, show func(Entry)) error
	close()
}

type destination interface {
	// write copies filters of one database, and sets the err of each that it leaves out.
	// Its own error ends the copy.
	write(ctx context.Context, filters []*filter) error
	// commit is called when the source has been read to its end.
	commit(report *Report) error
	// close removes whatever is unfinished.
	close()
}

// Copy copies the selected filters. The report is valid with an error too.
func Copy(ctx context.Context, from, to Endpoint, options Options) (Report, error) {
	c := &copier{Options: options}
	err := c.run(ctx, from, to)
	if _, toFile := c.destination.(*fileDestination); toFile && err != nil {
		c.report.Copied = 0
	}
	if c.report.Copied == 0 {
		c.report.Bytes = 0
	}
	return c.report, err
}

func (c *copier) run(ctx context.Context, from, to Endpoint) error {
	src, err := c.openSource(ctx, from)
	if err != nil {
		return fmt.Errorf("source: %w", err)
	}
	defer src.close()
	if c.destination, err = c.openDestination(ctx, to, src); err != nil {
		return fmt.Errorf("destination: %w", err)
	}
	defer c.destination.close()

	err = src.read(ctx, c)
	if _, damaged := errors.AsType[damage](err); err == nil || damaged {
		// What precedes the damage in a file is sound.
		err = errors.Join(err, c.flush(ctx))
	}
	if err != nil {
		return err
	}
	if err := c.checkSelection(); err != nil {
		return err
	}
	return c.destination.commit(&c.report)
}

func (c *copier) checkSelection() error {
	if c.selected == 0 && (c.Key != nil || c.Match != "" || c.Database != nil) {
		return errors.New("no filter of the source matches")
	}
	return nil
}

var bareAddress = regexp.MustCompile(`^([^/\\]+:\d+(/\d+)?|[^/\\]*:.*@.*)$`)

// isServer tells a URL from a path, and refuses a URL that lacks its scheme.
func (e Endpoint) isServer() (bool, error) {
	switch {
	case remote.IsURL(e.Address):
		return true, nil
	case e.Address == "":
		return false, errors.New("it is empty")
	case bareAddress.MatchString(e.Address):
		return false, errors.New("put redis:// before a server's address, or ./ before a file's name")
	}
	return false, nil
}

func (c *copier) openSource(ctx context.Context, from Endpoint) (source, error) {
	switch isServer, err := from.isServer(); {
	case err != nil:
		return nil, err
	case isServer:
		return openServerSource(ctx, from, &c.Options)
	}
	return openFileSource(ctx, from.Address, &c.Options)
}

func (c *copier) openDestination(ctx context.Context, to Endpoint, src source) (destination, error) {
	switch isServer, err := to.isServer(); {
	case err != nil:
		return nil, err
	case isServer:
		d, err := openServerDestination(ctx, to, src, &c.Options)
		if err == nil && d.NamesDatabase {
			c.into = &d.Database
		}
		return d, err
	}
	return openFileDestination(to.Address, src, &c.Options)
}
