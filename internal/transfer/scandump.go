package transfer

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/internal/backup"
	"github.com/bloomd-io/bloomd/internal/dump"
	"github.com/bloomd-io/bloomd/internal/stack"
)

// A reading is one filter's BF.SCANDUMP under way.
type reading struct {
	backup.Label
	plan     *dump.Plan
	iterator int64
	position uint64
	pieces   []dump.Piece // read, and not yet handed on
	done     bool
	err      error
}

func (r *reading) open() bool { return !r.done && r.err == nil }

// begin reads the header and the expiry time of each key.
func (s *serverSource) begin(ctx context.Context, database int, keys []string) ([]*reading, error) {
	expiryCommand, epoch := "PEXPIRETIME", int64(0)
	if s.relativeExpiry {
		expiryCommand = "PTTL"
	}
	pipeline := s.Client(database).Pipeline()
	headers, expiries := make([]*redis.ScanDumpCmd, len(keys)), make([]*redis.Cmd, len(keys))
	for i, key := range keys {
		headers[i], expiries[i] = pipeline.BFScanDump(ctx, key, 0), pipeline.Do(ctx, expiryCommand, key)
	}
	if err := s.send(ctx, pipeline); err != nil {
		return nil, err
	}
	if s.relativeExpiry {
		epoch = time.Now().UnixMilli()
	}
	readings := make([]*reading, len(keys))
	for i, key := range keys {
		r := &reading{Label: backup.Label{Database: database, Key: key}, iterator: headers[i].Val().Iter}
		readings[i] = r
		expiry, err := expiries[i].Int64()
		if expiry >= 0 {
			r.ExpireAt = epoch + expiry
		}
		if err = cmp.Or(headers[i].Err(), err); err == nil {
			r.plan, err = dump.ParseHeader([]byte(headers[i].Val().Data))
		}
		if err != nil {
			r.err = interpret(err)
		} else if expiry == -2 {
			r.err = errGone
		}
	}
	return readings, nil
}

// interpret says what a failure to dump a filter means for the copy.
func interpret(err error) error {
	switch text := err.Error(); {
	case strings.HasPrefix(text, "ERR not found"), strings.HasPrefix(text, "WRONGTYPE"):
		return errGone
	case strings.Contains(text, "half loaded"):
		return errUnfinished
	case strings.Contains(text, "start again from 0"):
		return errChanged
	}
	return refusal{err}
}

// advance takes every open reading of one database a chunk further, in one round trip.
func (s *serverSource) advance(ctx context.Context, readings []*reading) error {
	pipeline := s.Client(readings[0].Database).Pipeline()
	chunks := make([]*redis.ScanDumpCmd, len(readings))
	for i, r := range readings {
		switch {
		case !r.open():
		case r.position == r.plan.End() && !s.isBloomd():
			// RedisBloom does not notice a key that is replaced during its dump. The header may show it.
			chunks[i] = pipeline.BFScanDump(ctx, r.Key, 0)
		default:
			chunks[i] = pipeline.BFScanDump(ctx, r.Key, r.iterator)
		}
	}
	if err := s.send(ctx, pipeline); err != nil {
		return err
	}
	for i, r := range readings {
		if chunks[i] != nil {
			r.err = r.take(chunks[i], s.isBloomd())
		}
	}
	return nil
}

func (r *reading) take(reply *redis.ScanDumpCmd, fromBloomd bool) error {
	if reply.Err() != nil {
		return interpret(reply.Err())
	}
	iterator, chunk := reply.Val().Iter, []byte(reply.Val().Data)
	if r.position == r.plan.End() {
		if r.done = fromBloomd || continues(r.plan.Description, chunk); !r.done {
			return errChanged
		}
		return nil
	}
	piece, err := r.plan.Parse(iterator, chunk)
	switch {
	case err != nil && fromBloomd:
		return refusal{err}
	case err != nil || piece.Position != r.position:
		return errChanged
	}
	r.iterator, r.position, r.pieces = iterator, piece.End(), append(r.pieces, piece)
	return nil
}

// continues reports whether adds alone can have turned a filter into the one with this header.
func continues(before stack.Description, header []byte) bool {
	plan, err := dump.ParseHeader(header)
	if err != nil || plan.Description.Params != before.Params || len(plan.Description.Layers) < len(before.Layers) {
		return false
	}
	return slices.EqualFunc(before.Layers, plan.Description.Layers[:len(before.Layers)], func(then, now stack.LayerState) bool {
		return then.Shape == now.Shape && then.Count <= now.Count
	})
}

// collect reads a group of small filters to their ends.
func (s *serverSource) collect(ctx context.Context, group []*reading) error {
	for slices.ContainsFunc(group, func(r *reading) bool { return r.open() && !isLarge(r.plan) }) {
		if err := s.advance(ctx, group); err != nil {
			return err
		}
	}
	return nil
}

// filter returns a reading as a filter, whose pieces read what is left of it.
func (s *serverSource) filter(ctx context.Context, r *reading) *filter {
	return &filter{Label: r.Label, plan: r.plan, pieces: func(yield func(dump.Piece, error) bool) {
		for {
			for _, piece := range r.pieces {
				if !yield(piece, nil) {
					return
				}
			}
			if r.pieces = nil; r.done {
				return
			}
			if err := s.advance(ctx, []*reading{r}); err != nil || r.err != nil {
				yield(dump.Piece{}, cmp.Or(err, r.err))
				return
			}
		}
	}}
}
