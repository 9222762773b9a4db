package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/bloomd-io/bloomd/internal/tools/transfer"
)

// sourceFlags are what copy and list read.
type sourceFlags struct {
	Source   verbatim  `arg:"" help:"A redis://, rediss:// or unix:// URL; a backup, RDB or .bloom file; or - for standard input."`
	Match    *verbatim `xor:"selection" placeholder:"PATTERN" help:"Only the keys that match this glob."`
	Key      *verbatim `xor:"selection" placeholder:"KEY" help:"Only this key."`
	Database *uint16   `placeholder:"N" help:"Only this database of the source."`

	SourcePassword string `env:"BLOOMD_SOURCE_PASSWORD" placeholder:"PASSWORD" help:"The source's password, if its URL has none."`
	clientTLS      `embed:""`
}

func (f *sourceFlags) source() transfer.Endpoint {
	return transfer.Endpoint{Address: string(f.Source), Credentials: f.credentials(f.SourcePassword)}
}

// options checks the flags, given the command's other addresses.
func (f *sourceFlags) options(others ...string) (options transfer.Options, err error) {
	options.Key = (*string)(f.Key)
	if f.Database != nil {
		options.Database = new(int(*f.Database))
	}
	if f.Match != nil {
		if options.Match = string(*f.Match); options.Match == "" {
			return options, errors.New("--match is empty: leave it out to take every key")
		}
	}
	return options, f.checkUsed(append(others, string(f.Source))...)
}

type copyCommand struct {
	sourceFlags `embed:""`
	Destination verbatim `arg:"" help:"A URL, a file, or - for standard output."`

	As           *verbatim `placeholder:"KEY" help:"The key at the destination of the one filter copied."`
	Replace      bool      `xor:"existing" help:"Overwrite keys, or the file, that the destination has already."`
	SkipExisting bool      `xor:"existing" help:"Leave keys that the destination has already, and do not count that as a failure."`
	Merge        bool      `xor:"existing" help:"Unite each filter with the one that the destination has already, losing no item of either."`

	DestinationPassword string `env:"BLOOMD_DESTINATION_PASSWORD" placeholder:"PASSWORD" help:"The destination's password, if its URL has none."`
}

func (*copyCommand) Help() string {
	return `A URL without a database number stands for all databases. A file is a backup of any number of filters, ` +
		`with their keys and expiry times, unless its name ends in .bloom: then it is one filter, as Go's package scalable reads and writes it. ` +
		`A name that ends in .zst or .gz is written compressed.`
}

func (c *copyCommand) Run() error {
	options, err := c.options(string(c.Destination))
	if err != nil {
		return err
	}
	return runTool(-1, func(ctx context.Context, display *display) error {
		options.As, options.Replace, options.Merge, options.Note = (*string)(c.As), c.Replace, c.Merge, display.note
		options.Progress = func(r *transfer.Report) { display.progress(int64(r.Bytes), count(int64(r.Copied), "filter")+" done") }
		report, err := transfer.Copy(ctx, c.source(),
			transfer.Endpoint{Address: string(c.Destination), Credentials: c.credentials(c.DestinationPassword)}, options)
		conclude := display.conclude
		if c.Destination == transfer.StandardStream {
			conclude = display.note
		}
		if err == nil || report.Copied+report.Failed+report.Existing+len(report.OtherTypes) > 0 {
			conclude(summarize("copied", report))
		}
		switch {
		case err != nil:
			return err
		case report.Failed > 0:
			return fmt.Errorf("%s could not be copied", count(int64(report.Failed), "filter"))
		case report.Existing > 0 && !c.SkipExisting:
			return errors.New("the destination has some of the keys already: --merge unites them, --replace overwrites them, and --skip-existing accepts them")
		}
		return nil
	})
}

func summarize(verb string, r transfer.Report) string {
	parts := []string{fmt.Sprintf("%s %s (%s)", verb, count(int64(r.Copied), "filter"), humanize.Bytes(r.Bytes))}
	add := func(n int, what string) {
		if n > 0 {
			parts = append(parts, humanize.Comma(int64(n))+" "+what)
		}
	}
	add(r.Merged, "of them merged")
	add(r.OverRate, "now over the error rate")
	add(r.Failed, "failed")
	add(r.Existing, "already there")
	add(r.Gone, "expired or deleted")
	add(r.Unfinished, "half loaded")
	for _, name := range slices.Sorted(maps.Keys(r.OtherTypes)) {
		parts = append(parts, fmt.Sprintf("skipped %s of type %s", count(int64(r.OtherTypes[name]), "key"), name))
	}
	return strings.Join(parts, ", ")
}
