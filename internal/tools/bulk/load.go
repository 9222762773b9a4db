package bulk

import (
	"context"
	"errors"

	"github.com/bloomd-io/bloomd/internal/filter/stack"
)

// A Report counts what the server has acknowledged.
type Report struct {
	Items int64  // lines or rows, even where one gives several items
	New   int64  // those that the filter did not seem to hold
	First string // the first item
	Bytes int64  // of input, roughly
	// Surveying is set while a file is read for faults, before anything is added.
	Surveying bool
}

// Load adds each line of input to a filter, which it creates if need be. It calls progress often.
// The report is valid with an error too.
func Load(ctx context.Context, filter Filter, input Input, params Params, progress func(Report)) (report Report, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	a, s := &adder{Params: params, filter: filter, input: input, minCapacity: stack.Defaults.Capacity}, &sender{Filter: filter}
	if err := a.start(ctx, func(bytes int64) { progress(Report{Bytes: bytes, Surveying: true}) }); err != nil {
		return report, err
	}
	for {
		g, err := a.next(ctx)
		if errors.Is(err, errEnd) {
			input.note("%s", a.feed.summary.Strays)
			input.note("%s", a.feed.summary.Skipped)
			return report, nil
		} else if err != nil {
			return report, err
		}
		added, err := a.add(ctx, s, g)
		report.count(g, added)
		if isMissing(err) {
			return report, errors.New("the filter expired or was deleted during the load")
		} else if err != nil {
			return report, stopped(g.lineOf(len(added)), "loaded", err)
		}
		report.Bytes = a.feed.read.Load()
		progress(report)
	}
}

func (report *Report) count(g group, added []bool) {
	if report.Items == 0 {
		report.First = g[0].Items[0]
	}
	for r := range g.records() {
		if r.to > len(added) {
			break
		}
		if report.Items++; r.isNew(added) {
			report.New++
		}
	}
}
