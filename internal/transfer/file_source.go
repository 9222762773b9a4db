package transfer

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"strings"

	"github.com/bloomd-io/bloomd/internal/backup"
	"github.com/bloomd-io/bloomd/internal/dump"
)

const (
	// nameInDirectory is the backup that a directory's path stands for.
	nameInDirectory = "filters.backup"
	fileBuffer      = 256 << 10
)

// A fileSource reads a backup, or a file of one filter, from start to end.
type fileSource struct {
	file    *os.File
	in      *bufio.Reader
	options *Options
	single  *backup.Label // nil for a backup
}

func openFileSource(path string, options *Options) (_ *fileSource, err error) {
	s := &fileSource{file: os.Stdin, options: options}
	if path != "-" {
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			path = filepath.Join(path, nameInDirectory)
		}
		if s.file, err = os.Open(path); err != nil {
			return nil, err
		}
	}
	s.in = bufio.NewReaderSize(s.file, fileBuffer)
	if err := s.identify(path); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *fileSource) identify(path string) error {
	name := cmp.Or(s.options.Key, s.options.As)
	start, err := s.in.Peek(16)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return err
	case backup.Detect(s.in) && s.options.As != nil && s.options.Key == nil:
		return errAsNeedsKey
	case backup.Detect(s.in):
		return nil
	case !dump.IsNativeHeader(start):
		return fmt.Errorf("%s is neither a backup nor a filter's file", s.file.Name())
	case name == nil && path == "-":
		return errors.New("a filter from standard input needs a key: give it one with --as")
	case name == nil:
		name = new(strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)))
	}
	s.single = &backup.Label{Key: *name}
	return nil
}

func (s *fileSource) read(ctx context.Context, c *copier) error {
	if s.single != nil {
		return s.readFilter(ctx, c, *s.single)
	}
	labels, err := backup.NewReader(s.in)
	for err == nil {
		var label backup.Label
		if label, err = labels.Next(); err == nil {
			if err := s.readFilter(ctx, c, label); err != nil {
				return err
			}
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return s.failure(err)
}

func (s *fileSource) readFilter(ctx context.Context, c *copier, label backup.Label) error {
	reader, err := dump.NewReader(s.in)
	if errors.Is(err, io.EOF) {
		err = fmt.Errorf("%w: %w", dump.ErrBadData, io.ErrUnexpectedEOF)
	}
	if err != nil {
		return s.failure(err)
	}
	if s.options.selects(label) {
		f := &filter{Label: label, plan: reader.Plan, pieces: s.pieces(reader)}
		if !isLarge(f.plan) {
			if f.pieces, err = hold(f.pieces); err != nil {
				return err
			}
		}
		if err := c.add(ctx, f); err != nil {
			return err
		}
	}
	// Whatever the destination did not take lies before the next filter.
	for _, err := range s.pieces(reader) {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

// pieces returns what is left of a filter. Each piece is valid until the next.
func (s *fileSource) pieces(reader *dump.Reader) iter.Seq2[dump.Piece, error] {
	return func(yield func(dump.Piece, error) bool) {
		for {
			piece, err := reader.Next()
			if errors.Is(err, io.EOF) {
				return
			}
			if piece.Counts != nil && s.single != nil {
				if _, end := s.in.Peek(1); end == nil {
					err = fmt.Errorf("%w: more follows the filter", dump.ErrBadData)
				}
			}
			if err != nil {
				yield(piece, s.failure(err))
				return
			}
			if !yield(piece, nil) {
				return
			}
		}
	}
}

// hold reads pieces into memory.
func hold(pieces iter.Seq2[dump.Piece, error]) (iter.Seq2[dump.Piece, error], error) {
	var kept []dump.Piece
	for piece, err := range pieces {
		if err != nil {
			return nil, err
		}
		piece.Data = bytes.Clone(piece.Data)
		kept = append(kept, piece)
	}
	return func(yield func(dump.Piece, error) bool) {
		for _, piece := range kept {
			if !yield(piece, nil) {
				return
			}
		}
	}, nil
}

func (s *fileSource) failure(err error) error {
	return fmt.Errorf("reading %s: %w", s.file.Name(), err)
}

func (s *fileSource) close() { s.file.Close() }
