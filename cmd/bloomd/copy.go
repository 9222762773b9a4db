package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/bloomd-io/bloomd/internal/transfer"
)

type copyCommand struct {
	Source      verbatim `arg:"" help:"A redis://, rediss:// or unix:// URL, a file, or - for standard input."`
	Destination verbatim `arg:"" help:"A URL or a file."`

	Match        *verbatim `xor:"selection" placeholder:"PATTERN" help:"Copy only the keys that match this glob."`
	Key          *verbatim `xor:"selection" placeholder:"KEY" help:"Copy only this key."`
	As           *verbatim `placeholder:"KEY" help:"The key at the destination of the one filter copied."`
	Database     *uint16   `placeholder:"N" help:"Copy only this database of the source."`
	Replace      bool      `xor:"existing" help:"Overwrite keys, or the file, that the destination has already."`
	SkipExisting bool      `xor:"existing" help:"Leave keys that the destination has already, and do not count that as a failure."`

	SourcePassword      string `env:"BLOOMD_SOURCE_PASSWORD" placeholder:"PASSWORD" help:"The source's password, if its URL has none."`
	DestinationPassword string `env:"BLOOMD_DESTINATION_PASSWORD" placeholder:"PASSWORD" help:"The destination's password, if its URL has none."`
	clientTLS           `embed:""`
}

func (*copyCommand) Help() string {
	return `A URL without a database number stands for all databases. A file is a backup of any number of filters, ` +
		`with their keys and expiry times, unless its name ends in .bloom: then it is one filter, as Go's package scalable reads and writes it.`
}

func (c *copyCommand) Run() error {
	if c.Match != nil && *c.Match == "" {
		return errors.New("--match is empty: leave it out to copy every key")
	}
	if err := c.checkUsed(string(c.Source), string(c.Destination)); err != nil {
		return err
	}
	return runTool(-1, func(ctx context.Context, display *display) error {
		options := transfer.Options{
			Key: (*string)(c.Key), As: (*string)(c.As), Replace: c.Replace, Note: display.note,
			Progress: func(r *transfer.Report) { display.progress(int64(r.Bytes), count(int64(r.Copied), "filter")+" done") },
		}
		if c.Match != nil {
			options.Match = string(*c.Match)
		}
		if c.Database != nil {
			options.Database = new(int(*c.Database))
		}
		report, err := transfer.Copy(ctx,
			transfer.Endpoint{Address: string(c.Source), Credentials: c.credentials(c.SourcePassword)},
			transfer.Endpoint{Address: string(c.Destination), Credentials: c.credentials(c.DestinationPassword)}, options)
		if err == nil || report.Copied+report.Failed+report.Existing+len(report.OtherTypes) > 0 {
			display.conclude(summarizeCopy(report))
		}
		switch {
		case err != nil:
			return err
		case report.Failed > 0:
			return fmt.Errorf("%s could not be copied", count(int64(report.Failed), "filter"))
		case report.Existing > 0 && !c.SkipExisting:
			return errors.New("the destination has some of the keys already: --replace overwrites them, and --skip-existing accepts them")
		}
		return nil
	})
}

func summarizeCopy(r transfer.Report) string {
	parts := []string{fmt.Sprintf("copied %s (%s)", count(int64(r.Copied), "filter"), humanize.Bytes(r.Bytes))}
	add := func(n int, what string) {
		if n > 0 {
			parts = append(parts, humanize.Comma(int64(n))+" "+what)
		}
	}
	add(r.Failed, "failed")
	add(r.Existing, "already there")
	add(r.Gone, "expired or deleted")
	add(r.Unfinished, "half loaded")
	for _, name := range slices.Sorted(maps.Keys(r.OtherTypes)) {
		parts = append(parts, fmt.Sprintf("skipped %s of type %s", count(int64(r.OtherTypes[name]), "key"), name))
	}
	return strings.Join(parts, ", ")
}

func count(n int64, noun string) string {
	return humanize.Comma(n) + " " + english.PluralWord(int(n), noun, "")
}
