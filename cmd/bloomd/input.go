package main

import (
	"context"
	"errors"
	"os"

	"github.com/bloomd-io/bloomd/internal/collector"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/tools/bulk"
	"github.com/bloomd-io/bloomd/internal/tools/lines"
	"github.com/bloomd-io/bloomd/internal/tools/remote"
)

// inputFlags say how load, check and dedupe read their input.
type inputFlags struct {
	Column    *string `group:"Input" placeholder:"NAME|NUMBER" help:"Read a CSV or TSV, and take the items from this column. Numbers count from 1."`
	Separator *string `group:"Input" placeholder:"CHAR" help:"What separates columns: a character, tab or none. By default a comma, a semicolon or a tab, as the input has it."`
	NoQuotes  bool    `group:"Input" help:"Take quotes in a table as part of the values."`
	Null      bool    `group:"Input" short:"0" help:"Lines end in NUL, as from find -print0."`
	Encoding  string  `group:"Input" placeholder:"NAME" help:"The input's encoding, such as windows-1252 or gbk, if it is not UTF-8. Items are converted to UTF-8."`
	Trim      bool    `group:"Input" help:"Take each item only without the white space around it. By default it is taken both ways."`
	Exact     bool    `group:"Input" help:"Take each line byte for byte, whatever it holds."`
}

// open returns the input, which stays open until the program ends.
func (f inputFlags) open(path verbatim) (input bulk.Input, err error) {
	input.Format = lines.Options{NoQuotes: f.NoQuotes, Null: f.Null, Encoding: f.Encoding, Trim: f.Trim, Exact: f.Exact, Name: string(path)}
	if f.Column != nil {
		input.Format.Column = *f.Column
	}
	if f.Separator != nil {
		input.Format.Separator = *f.Separator
	}
	if f.Column != nil && *f.Column == "" || f.Separator != nil && *f.Separator == "" {
		return input, errors.New("--column and --separator cannot be empty")
	}
	if err := input.Format.Validate(); err != nil {
		return input, err
	}
	collector.Pace() // Little of the heap is live, so Go would collect after every few batches.
	if input.Reader = os.Stdin; path != "-" {
		input.Reader, err = os.Open(string(path))
	}
	if err == nil && input.IsFile(os.Stdout) {
		err = errors.New("the input file is also the output")
	}
	return input, err
}

// serverFlags say where load, check and dedupe find their filter.
type serverFlags struct {
	URL       string `default:"redis://127.0.0.1:6379" env:"BLOOMD_URL" help:"The server, as a redis://, rediss:// or unix:// URL."`
	Password  string `env:"BLOOMD_PASSWORD" placeholder:"PASSWORD" help:"The server's password, if the URL has none."`
	clientTLS `embed:""`
}

// withFilter runs a tool on an input and the filter at a key.
func (f serverFlags) withFilter(key, path verbatim, format inputFlags, work func(context.Context, bulk.Filter, bulk.Input, *display) error) error {
	if remote.HasScheme(string(key)) || remote.IsURL(string(path)) {
		return errMisplacedURL
	}
	if err := f.checkUsed(f.URL); err != nil {
		return err
	}
	input, err := format.open(path)
	if err != nil {
		return err
	}
	return runTool(input.Size(), func(ctx context.Context, display *display) error {
		server, err := remote.Connect(ctx, f.URL, f.credentials(f.Password))
		if err != nil {
			return err
		}
		defer server.Close()
		filter := bulk.Filter{Client: server.Client(server.Database), Key: string(key)}
		if clustered, err := server.InCluster(ctx); err != nil {
			return err
		} else if clustered {
			cluster := remote.NewCluster(ctx, server)
			defer cluster.Close()
			filter.Client = cluster.Client(server.Database)
		}
		input.Note = display.note
		return work(ctx, filter, input, display)
	})
}

var errMisplacedURL = errors.New("a server's URL goes after --url, and the items come from a file or standard input")

// addFlags are the arguments of load and dedupe.
type addFlags struct {
	Key  verbatim `arg:"" help:"The filter, which is created if it is missing."`
	File verbatim `arg:"" optional:"" default:"-" help:"A list with one item per line, or a table, which may be compressed. Standard input if left out."`

	ErrorRate *float64 `placeholder:"RATE" help:"A new filter's error rate. By default ${error_rate}."`
	Capacity  *uint64  `placeholder:"ITEMS" help:"A new filter's capacity. By default a file's number of items, or 100000 for a pipe. That is also the least for dedupe."`

	serverFlags `embed:""`
	inputFlags  `embed:""`
}

// params returns the parameters that the user gave, with zeros for the others. It checks them together with the defaults.
func (f addFlags) params() (asked bulk.Params, err error) {
	params := stack.Defaults
	if f.ErrorRate != nil {
		asked.ErrorRate, params.ErrorRate = *f.ErrorRate, *f.ErrorRate
	}
	if f.Capacity != nil {
		asked.Capacity, params.Capacity = *f.Capacity, *f.Capacity
	}
	return asked, params.Validate()
}
