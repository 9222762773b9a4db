package transfer

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/tools/backup"
)

// A backupSource reads a backup, or a file of one filter, from start to end.
type backupSource struct {
	*sourceFile
	single *backup.Label // nil for a backup
}

// A damage is corruption in a backup. The filters before it are still copied, since each has its own checksums.
type damage struct{ error }

func (d damage) Unwrap() error { return d.error }

func (s *backupSource) read(ctx context.Context, c *copier) error {
	return s.visit(ctx, c, func(f *filter) (err error) {
		if !isLarge(f.plan) {
			if f.pieces, err = hold(f.pieces); err != nil {
				return err
			}
		}
		return c.add(ctx, f)
	})
}

func (s *backupSource) list(ctx context.Context, c *copier, show func(Entry)) error {
	return s.visit(ctx, c, func(f *filter) error {
		description := f.plan.Description
		for piece, err := range f.pieces {
			if err != nil {
				return err
			}
			for i, count := range piece.Counts {
				description.Layers[i].Count = count
			}
		}
		show(entryOf(f.Label, description))
		return nil
	})
}

// visit passes each selected filter to take.
func (s *backupSource) visit(ctx context.Context, c *copier, take func(*filter) error) error {
	if s.single != nil {
		return s.visitFilter(ctx, c, *s.single, take)
	}
	labels, err := backup.NewReader(s.in)
	for err == nil {
		var label backup.Label
		if label, err = labels.Next(); err == nil {
			if err := s.visitFilter(ctx, c, label, take); err != nil {
				return err
			}
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return damage{s.failure(err)}
}

func (s *backupSource) visitFilter(ctx context.Context, c *copier, label backup.Label, take func(*filter) error) error {
	reader, err := dump.NewReader(s.in)
	if errors.Is(err, io.EOF) {
		err = fmt.Errorf("%w: %w", dump.ErrBadData, io.ErrUnexpectedEOF)
	}
	if err != nil {
		return damage{s.failure(err)}
	}
	if c.selects(label) {
		if err := take(&filter{Label: label, plan: reader.Plan, pieces: s.pieces(reader)}); err != nil {
			return err
		}
	}
	// Skip what take has not read, to reach the next filter.
	for _, err := range s.pieces(reader) {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

// pieces returns what is left of a filter. Each piece is valid until the next.
func (s *backupSource) pieces(reader *dump.Reader) iter.Seq2[dump.Piece, error] {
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
				yield(piece, damage{s.failure(err)})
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
	return held(kept), nil
}

func held(pieces []dump.Piece) iter.Seq2[dump.Piece, error] {
	return func(yield func(dump.Piece, error) bool) {
		for _, piece := range pieces {
			if !yield(piece, nil) {
				return
			}
		}
	}
}
