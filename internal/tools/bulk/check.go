package bulk

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/bloomd-io/bloomd/internal/tools/lines"
	"github.com/bloomd-io/bloomd/scalable"
)

// Check prints the lines of input that a filter may hold, or with absent those that it does not, and counts them.
func Check(ctx context.Context, filter Filter, input Input, absent bool, out io.Writer) (printed int64, err error) {
	if exists, err := filter.exists(ctx); err != nil {
		return 0, err
	} else if !exists {
		return 0, fmt.Errorf("there is no filter %s", lines.Quote(filter.Key))
	}
	s := &sender{Filter: filter}
	return check(ctx, input, absent, out, func(g group) ([]bool, error) {
		found, err := s.lookUp(ctx, g)
		if err != nil || !slices.Contains(found, false) {
			return found, err
		}
		// A key that has gone denies everything, so a "no" counts only if the filter is still there.
		exists, err := filter.exists(ctx)
		if err == nil && !exists {
			err = errGone
		}
		return found, err
	})
}

var errGone = errors.New("the filter expired or was deleted")

// CheckEmbedded is Check for a filter in this process.
func CheckEmbedded(ctx context.Context, filter *scalable.Filter, input Input, absent bool, out io.Writer) (printed int64, err error) {
	var found []bool
	return check(ctx, input, absent, out, func(g group) ([]bool, error) {
		found = found[:0]
		for _, b := range g {
			from := len(found)
			found = append(found, make([]bool, len(b.Items))...)
			filter.ContainsStrings(b.Items, found[from:])
		}
		return found, nil
	})
}

func check(ctx context.Context, input Input, absent bool, out io.Writer, lookUp func(group) ([]bool, error)) (int64, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	p := newPrinter(out, &input)
	feed := startFeed(ctx, input)
	for {
		g, err := feed.take(ctx)
		if errors.Is(err, errEnd) {
			input.note("%s", feed.summary.Skipped)
			return p.printed, nil
		} else if err != nil {
			return p.printed, err
		}
		found, err := lookUp(g)
		if err != nil {
			return p.printed, stopped(g.firstLine(), "checked", err)
		}
		if err := p.print(g, func(r record) bool { return r.present(found) != absent }); err != nil {
			return p.printed, err
		}
	}
}
