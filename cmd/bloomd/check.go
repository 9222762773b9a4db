package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/tools/bulk"
	"github.com/bloomd-io/bloomd/internal/tools/compressed"
	"github.com/bloomd-io/bloomd/internal/tools/remote"
	"github.com/bloomd-io/bloomd/scalable"
)

// The exit statuses of check, which are grep's.
const (
	statusNoLine     = 1
	statusCheckError = 2
)

type checkCommand struct {
	Key  *verbatim `arg:"" optional:"" help:"The filter. Left out with --filter."`
	File *verbatim `arg:"" optional:"" help:"A list with one item per line, or a table, which may be compressed. Standard input if left out."`

	Absent bool      `short:"v" help:"Print the lines that are certainly absent."`
	Filter *verbatim `placeholder:"FILE.bloom" help:"Ask the filter in this file, with no server."`

	serverFlags `embed:""`
	inputFlags  `embed:""`
}

func (*checkCommand) Help() string {
	return "The exit status is 0 if a line was printed, 1 if none was, and 2 after an error."
}

// checkStatus makes every failure of check exit with 2, even a mistyped flag, since 1 means that no line was printed.
func checkStatus(args []string, status int) int {
	if status != 0 && len(args) > 1 && args[1] == "check" {
		return statusCheckError
	}
	return status
}

func (c *checkCommand) Run() (err error) {
	var printed int64
	stdin := new(verbatim("-"))
	switch {
	case c.Filter == nil && c.Key == nil:
		return errors.New("give a filter's key, or --filter with its file")
	case c.Filter == nil:
		err = c.withFilter(*c.Key, *cmp.Or(c.File, stdin), c.inputFlags, func(ctx context.Context, filter bulk.Filter, input bulk.Input, _ *display) (err error) {
			printed, err = bulk.Check(ctx, filter, input, c.Absent, os.Stdout)
			return err
		})
	case c.File != nil:
		return errors.New("--filter takes the place of the key: give only the input")
	default:
		printed, err = c.checkFile(*cmp.Or(c.Key, stdin))
	}
	if err == nil && printed == 0 {
		os.Exit(statusNoLine)
	}
	return err
}

func (c *checkCommand) checkFile(path verbatim) (printed int64, err error) {
	if remote.IsURL(string(*c.Filter)) || remote.IsURL(string(path)) {
		return 0, errMisplacedURL
	}
	input, err := c.open(path)
	if err != nil {
		return 0, err
	}
	err = runTool(-1, func(ctx context.Context, display *display) error {
		filter, err := readFilter(string(*c.Filter))
		if err != nil {
			return fmt.Errorf("reading the filter: %w", err)
		}
		input.Note = display.note
		printed, err = bulk.CheckEmbedded(ctx, filter, input, c.Absent, os.Stdout)
		return err
	})
	return printed, err
}

func readFilter(path string) (*scalable.Filter, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	in, err := compressed.NewReader(file)
	if err != nil {
		return nil, err
	}
	if start, err := in.Peek(16); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	} else if !dump.IsNativeHeader(start) {
		return nil, fmt.Errorf("%s is not the file of one filter: bloomd copy SOURCE FILE.bloom --key KEY writes one", path)
	}
	filter := new(scalable.Filter)
	if _, err := filter.ReadFrom(in); err != nil {
		return nil, err
	}
	if _, err := in.Peek(1); !errors.Is(err, io.EOF) {
		return nil, cmp.Or(err, fmt.Errorf("%w: more follows the filter", dump.ErrBadData))
	}
	return filter, nil
}
