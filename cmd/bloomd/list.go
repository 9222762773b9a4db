package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/bloomd-io/bloomd/internal/tools/transfer"
)

type listCommand struct {
	sourceFlags `embed:""`
}

// listRow has the key last and fixed widths, so that rows can be printed as they come.
const listRow = "%2v %13v %13v %9v %13v %6v %-10v %-9v %-20v %v\n"

func (c *listCommand) Run() error {
	options, err := c.options()
	if err != nil {
		return err
	}
	return runTool(-1, func(ctx context.Context, display *display) error {
		out, titled := bufio.NewWriter(os.Stdout), false
		options.Note = func(text string) {
			_ = out.Flush() // an error is reported by the last Flush
			display.note(text)
		}
		report, err := transfer.List(ctx, c.source(), options, func(e transfer.Entry) {
			if !titled {
				fmt.Fprintf(out, listRow, "DB", "ITEMS", "CAPACITY", "ERROR", "BYTES", "LAYERS", "LAYOUT", "WINDOW", "EXPIRES", "KEY")
				titled = true
			}
			window, expiry := "-", "-"
			if e.Window != 0 {
				window = e.Window.String()
			}
			if e.ExpireAt != 0 {
				expiry = time.UnixMilli(e.ExpireAt).UTC().Format(time.RFC3339)
			}
			fmt.Fprintf(out, listRow, e.Database, e.Items, e.Capacity, e.ErrorRate, e.Size, e.Layers, printable(e.Layout), window, expiry, quoteUnlessPlain(e.Key))
		})
		if err = cmp.Or(out.Flush(), err); err != nil {
			return err
		}
		display.note(summarize("listed", report))
		if report.Failed > 0 {
			return fmt.Errorf("%s could not be read", count(int64(report.Failed), "filter"))
		}
		return nil
	})
}

// quoteUnlessPlain writes a key as a Go string literal if it could be misread.
func quoteUnlessPlain(key string) string {
	if quoted := strconv.Quote(key); key == "" || len(quoted) != len(key)+2 || strings.Contains(key, " ") {
		return quoted
	}
	return key
}
