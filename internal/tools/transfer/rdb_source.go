package transfer

import (
	"bytes"
	"context"
	"errors"
	"io"
	"reflect"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/rdb"
	"github.com/bloomd-io/bloomd/internal/tools/backup"
)

var errRewritten = errors.New("it changed while it was being read")

// An rdbSource reads an RDB file twice. Its one checksum is at its end, and a filter
// with a damaged bit must not be copied. Also, a destination needs a filter's
// description before its bits, and the file has each layer's around its bitmap.
type rdbSource struct{ *sourceFile }

func (s *rdbSource) read(ctx context.Context, c *copier) error {
	first, second := io.Reader(s.in), io.Reader(nil)
	if s.start < 0 {
		spool, err := newSpool()
		if err != nil {
			return err
		}
		defer spool.remove()
		first, second = io.TeeReader(s.in, spool), spool.content()
	}

	// Both maps are keyed by a filter's position among the selected filters.
	large, refused, place := map[int]stack.Description{}, map[int]bool{}, 0
	if err := s.survey(c, first, func(_ backup.Label, description stack.Description, ok bool) {
		if !ok {
			refused[place] = true
		} else if description.Bytes() > batchBytes {
			large[place] = description
		}
		place++
	}); err != nil {
		return err
	}

	if second == nil {
		if _, err := s.file.Seek(s.start, io.SeekStart); err != nil {
			return s.failure(err)
		} else if err := s.decompress(); err != nil {
			return err
		}
		second = s.in
	}
	place = -1
	_, err := s.visit(c, second, func(r *rdb.Reader, key rdb.Key, label backup.Label) error {
		if key.Type != rdb.FilterType {
			return nil
		} else if place++; refused[place] {
			return nil
		} else if description, ok := large[place]; ok {
			return c.add(ctx, s.streamed(r, label, description))
		}
		f, err := s.held(r, label)
		if err != nil {
			return err
		}
		return c.add(ctx, f)
	})
	return err
}

func (s *rdbSource) list(_ context.Context, c *copier, show func(Entry)) error {
	return s.survey(c, s.in, func(label backup.Label, description stack.Description, ok bool) {
		if ok {
			show(entryOf(label, description))
		}
	})
}

// survey checks the file, and counts the keys that cannot be copied. It calls found with each selected filter, and whether that can be copied.
func (s *rdbSource) survey(c *copier, content io.Reader, found func(backup.Label, stack.Description, bool)) error {
	r, err := s.visit(c, content, func(r *rdb.Reader, key rdb.Key, label backup.Label) error {
		if key.Type != rdb.FilterType {
			c.skipType(key.Name, key.Type)
			return nil
		}
		description, unusable, err := r.Filter(nil)
		switch {
		case err != nil:
			return s.failure(err)
		case unusable != nil:
			c.leave(label.Key, refusal{unusable})
		case isPartial(label.Key):
			c.leave(label.Key, errUnfinished)
		}
		found(label, description, unusable == nil && !isPartial(label.Key))
		return nil
	})
	if err == nil && r.Unchecked {
		c.note("%s was saved without a checksum, so damage to it would go unnoticed", s.file.Name())
	}
	return err
}

// visit reads a file to its end, and calls take at each selected key.
func (s *rdbSource) visit(c *copier, content io.Reader, take func(*rdb.Reader, rdb.Key, backup.Label) error) (*rdb.Reader, error) {
	r, err := rdb.NewReader(content)
	for err == nil {
		var key rdb.Key
		key, err = r.Next()
		if label := (backup.Label{Database: key.Database, Key: key.Name, ExpireAt: key.ExpireAt}); err == nil && c.selects(label) {
			if err := take(r, key, label); err != nil {
				return nil, err
			}
		}
	}
	if errors.Is(err, io.EOF) {
		return r, nil
	}
	return nil, s.failure(err)
}

// held reads a small filter into memory.
func (s *rdbSource) held(r *rdb.Reader, label backup.Label) (*filter, error) {
	var pieces []dump.Piece
	description, unusable, err := r.Filter(func(piece dump.Piece) {
		if piece.End() <= batchBytes {
			pieces = append(pieces, dump.Piece{Position: piece.Position, Data: bytes.Clone(piece.Data)})
		}
	})
	if err == nil && (unusable != nil || description.Bytes() > batchBytes) {
		err = errRewritten
	}
	if err != nil {
		return nil, s.failure(err)
	}
	return &filter{Label: label, plan: dump.NewPlan(description, dump.RedisBloom), pieces: held(pieces)}, nil
}

// streamed returns a large filter, whose pieces read it.
func (s *rdbSource) streamed(r *rdb.Reader, label backup.Label, surveyed stack.Description) *filter {
	return &filter{Label: label, plan: dump.NewPlan(surveyed, dump.RedisBloom), pieces: func(yield func(dump.Piece, error) bool) {
		wanted := true
		description, _, err := r.Filter(func(piece dump.Piece) { wanted = wanted && yield(piece, nil) })
		if err == nil && !reflect.DeepEqual(description, surveyed) {
			err = errRewritten
		}
		if err != nil && wanted {
			yield(dump.Piece{}, s.failure(err))
		}
	}}
}
