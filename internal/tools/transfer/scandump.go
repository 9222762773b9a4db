package transfer

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/tools/backup"
)

// A reading is one filter's BF.SCANDUMP under way.
type reading struct {
	backup.Label
	plan     *dump.Plan
	iterator int64
	position uint64
	pieces   []dump.Piece // read, and not yet handed on
	rest     string       // of a chunk that is too large for one piece
	first    []byte       // the first piece, of a dump in RedisBloom's format that has more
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
	pipeline := s.keys(database).Pipeline()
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
	if err == nil {
		return nil
	}
	switch text := err.Error(); {
	case strings.HasPrefix(text, "ERR not found"), strings.HasPrefix(text, "WRONGTYPE"):
		return errGone
	case strings.Contains(text, "half loaded"):
		return errUnfinished
	case strings.Contains(text, "start again from 0"):
		return errChanged
	case isLeaderless(err):
		return transient{err}
	}
	return refusal{err}
}

// advance takes every open reading of one database a step further, in one round trip.
func (s *serverSource) advance(ctx context.Context, readings []*reading) error {
	pipeline := s.keys(readings[0].Database).Pipeline()
	var steps []func()
	for _, r := range readings {
		switch {
		case !r.open():
		case r.rest != "":
			r.err = r.takePiece()
		case r.position < r.plan.End():
			chunk := pipeline.BFScanDump(ctx, r.Key, r.iterator)
			steps = append(steps, func() { r.err = r.take(chunk) })
		case s.isBloomd():
			// The last call lets bloomd forget the dump.
			end := pipeline.BFScanDump(ctx, r.Key, r.iterator)
			steps = append(steps, func() { r.done, r.err = true, interpret(end.Err()) })
		default:
			header, first := pipeline.BFScanDump(ctx, r.Key, 0), new(redis.ScanDumpCmd)
			if r.first != nil {
				first = pipeline.BFScanDump(ctx, r.Key, 1)
			}
			steps = append(steps, func() { r.done, r.err = true, r.confirm(header, first) })
		}
	}
	if err := s.send(ctx, pipeline); err != nil {
		return err
	}
	for _, step := range steps {
		step()
	}
	return nil
}

func (r *reading) take(reply *redis.ScanDumpCmd) error {
	if reply.Err() != nil {
		return interpret(reply.Err())
	}
	r.iterator, r.rest = reply.Val().Iter, reply.Val().Data
	return r.takePiece()
}

// takePiece takes the latest chunk, or as much of it as a piece may hold: RedisBloom 2.2.5 sends up to 511 MiB.
func (r *reading) takePiece() error {
	size := len(r.rest)
	if r.plan.Format == dump.RedisBloom {
		size = min(size, dump.MaxPieceSize)
	}
	piece, err := r.plan.Parse(r.iterator-int64(len(r.rest)-size), []byte(r.rest[:size]))
	switch {
	case err != nil && r.plan.Format == dump.Native:
		return refusal{err}
	case err != nil || piece.Position != r.position:
		return errChanged
	case piece.Position == 0 && piece.End() < r.plan.End() && r.plan.Format == dump.RedisBloom:
		r.first = piece.Data
	}
	r.position, r.pieces = piece.End(), append(r.pieces, piece)
	if r.rest = r.rest[size:]; r.rest == "" {
		r.rest = "" // an empty substring would keep the whole chunk from being collected
	}
	return nil
}

// confirm checks that the key still holds the filter whose dump began, since RedisBloom
// goes on with whatever is under the key, and parts of two filters deny the items of both.
// Adds only append layers, raise counts and set bits.
func (r *reading) confirm(header, first *redis.ScanDumpCmd) error {
	if err := cmp.Or(header.Err(), first.Err()); err != nil {
		return interpret(err)
	}
	plan, err := dump.ParseHeader([]byte(header.Val().Data))
	if err != nil || !continues(r.plan.Description, plan.Description) || !covers(first.Val().Data, r.first) {
		return errChanged
	}
	return nil
}

func continues(before, after stack.Description) bool {
	return after.Params == before.Params && len(after.Layers) >= len(before.Layers) &&
		slices.EqualFunc(before.Layers, after.Layers[:len(before.Layers)], func(then, now stack.LayerState) bool {
			return then.Shape == now.Shape && then.Count <= now.Count
		})
}

// covers reports whether every bit that was set still is, at the start of a chunk.
func covers(now string, then []byte) bool {
	if len(now) < len(then) {
		return false
	}
	for i, bits := range then {
		if bits&^now[i] != 0 {
			return false
		}
	}
	return true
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
	return &filter{Label: r.Label, plan: r.plan, unsteady: !r.done, pieces: func(yield func(dump.Piece, error) bool) {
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
