package main

import (
	"context"
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/bloomd-io/bloomd/internal/tools/bulk"
	"github.com/bloomd-io/bloomd/internal/tools/lines"
)

type loadCommand struct {
	addFlags `embed:"" set:"error_rate=the server's, which is 0.01 unless configured"`
}

func (c *loadCommand) Run() error {
	params, err := c.params()
	if err != nil {
		return err
	}
	return c.withFilter(c.Key, c.File, c.inputFlags, func(ctx context.Context, filter bulk.Filter, input bulk.Input, display *display) error {
		report, err := bulk.Load(ctx, filter, input, params, func(r bulk.Report) {
			if r.Surveying {
				display.progress(r.Bytes, "checking the file")
			} else {
				display.progress(r.Bytes, count(r.Items, "item")+" loaded")
			}
		})
		summary := fmt.Sprintf("loaded %s (%s new)", count(report.Items, "item"), humanize.Comma(report.New))
		if report.Items > 0 {
			display.conclude(fmt.Sprintf("%s, starting with %s,", summary, lines.Quote(report.First)))
		} else if err == nil {
			display.conclude(summary)
		}
		return err
	})
}
