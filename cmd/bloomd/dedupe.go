package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/bloomd-io/bloomd/internal/tools/bulk"
)

type dedupeCommand struct {
	addFlags `embed:"" set:"error_rate=1e-9, since a false positive drops a line"`
}

func (c *dedupeCommand) Run() error {
	params, err := c.params()
	if err != nil {
		return err
	}
	// A closed output must be reported, with the lines that were added and not printed.
	signal.Ignore(syscall.SIGPIPE)
	return c.withFilter(c.Key, c.File, c.inputFlags, func(ctx context.Context, filter bulk.Filter, input bulk.Input, _ *display) error {
		return bulk.Dedupe(ctx, filter, input, params, os.Stdout)
	})
}
