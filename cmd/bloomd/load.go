package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/dustin/go-humanize"

	"github.com/bloomd-io/bloomd/internal/bulk"
	"github.com/bloomd-io/bloomd/internal/remote"
	"github.com/bloomd-io/bloomd/internal/stack"
)

type loadCommand struct {
	Key  verbatim `arg:"" help:"The filter, which is created if it is missing."`
	File verbatim `arg:"" optional:"" default:"-" help:"A text file with one item per line. Standard input if left out."`

	URL       string   `default:"redis://127.0.0.1:6379" env:"BLOOMD_URL" help:"The server, as a redis://, rediss:// or unix:// URL."`
	ErrorRate *float64 `placeholder:"RATE" help:"A new filter's error rate. By default the server's, which is 0.01 unless configured."`
	Capacity  *uint64  `placeholder:"ITEMS" help:"A new filter's capacity. By default a file's number of items, or 100000 for a pipe."`
	Trim      bool     `help:"Remove spaces and tabs from both ends of each line."`

	Password  string `env:"BLOOMD_PASSWORD" placeholder:"PASSWORD" help:"The server's password, if the URL has none."`
	clientTLS `embed:""`
}

func (c *loadCommand) options() (bulk.Options, error) {
	options, params := bulk.Options{Trim: c.Trim}, stack.Defaults
	if c.ErrorRate != nil {
		options.ErrorRate, params.ErrorRate = *c.ErrorRate, *c.ErrorRate
	}
	if c.Capacity != nil {
		options.Capacity, params.Capacity = *c.Capacity, *c.Capacity
	}
	if remote.HasScheme(string(c.Key)) || remote.IsURL(string(c.File)) {
		return options, errors.New("a server's URL goes after --url, and the items come from a file or standard input")
	}
	return options, errors.Join(c.checkUsed(c.URL), params.Validate())
}

func (c *loadCommand) Run() error {
	options, err := c.options()
	if err != nil {
		return err
	}
	input := os.Stdin
	if c.File != "-" {
		if input, err = os.Open(string(c.File)); err != nil {
			return err
		}
		defer input.Close()
	}
	return runTool(bulk.Size(input), func(ctx context.Context, display *display) error {
		server, err := remote.Connect(ctx, c.URL, c.credentials(c.Password))
		if err != nil {
			return err
		}
		defer server.Close()
		options.Note = display.note
		options.Progress = func(r bulk.Report) { display.progress(r.Bytes, count(r.Items, "item")+" loaded") }
		report, err := bulk.Load(ctx, server.Client(server.Database), string(c.Key), input, options)
		if err == nil || report.Items > 0 {
			display.conclude(fmt.Sprintf("loaded %s (%s new)", count(report.Items, "item"), humanize.Comma(report.New)))
		}
		return err
	})
}
