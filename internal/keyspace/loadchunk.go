package keyspace

import (
	"errors"
	"fmt"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
)

// loading is how far a dump has arrived. Until all of it has, the filter would
// deny items that it should hold, so it answers with ErrLoading.
type loading struct {
	plan     *dump.Plan
	position uint64
}

// progress is 0 for a whole filter, and otherwise 1 plus the position that its dump has reached.
func (e *entry) progress() uint64 {
	if state := e.loading.Load(); state != nil {
		return state.position + 1
	}
	return 0
}

func (e *entry) setProgress(progress uint64) {
	switch state := e.loading.Load(); {
	case progress == 0:
		e.loading.Store(nil)
	case state != nil:
		e.loading.Store(&loading{state.plan, progress - 1})
	default:
		// A filter's description is that of its dump's header until the last chunk.
		description := e.stack.Describe()
		e.loading.Store(&loading{dump.NewPlan(description, dump.WireFormat(description.Layout)), progress - 1})
	}
}

var errHeader = errors.New("the chunk is a header")

// LoadChunk takes the next chunk of a dump, bloomd's or RedisBloom's. A header
// creates the filter, or starts a half-loaded one again. A chunk may be repeated,
// even the last, but not skipped.
func (s *Session) LoadChunk(key []byte, iterator int64, chunk []byte) error {
	err := s.loadPiece(key, iterator, chunk)
	if errors.Is(err, errHeader) {
		return s.loadHeader(key, iterator, chunk)
	}
	return err
}

func (s *Session) loadHeader(key []byte, iterator int64, chunk []byte) error {
	plan, err := dump.ParseHeader(chunk)
	if err != nil {
		return err
	}
	if plan.Format != dump.FormatOf(plan.Description.Layout, iterator) {
		return fmt.Errorf("%w: this is a file of an imported filter, which bloomd copy loads", ErrBadData)
	}
	defer s.endWrite(exclusive)
	if err := s.beginWrite(exclusive, KeyClaim(key, len(plan.Description.Layers))); err != nil {
		return err
	}
	if old := s.find(key); old != nil && old.loading.Load() == nil {
		return ErrExists
	}
	e, err := s.newEntry(s.db, key, 0, s.writer.Budget, func(e *entry, w *stack.Writer) error {
		e.loading.Store(&loading{plan: plan})
		return e.stack.Restore(plan.Description, w)
	})
	if err == nil {
		s.bind(e)
	}
	return err
}

func (s *Session) loadPiece(key []byte, iterator int64, chunk []byte) error {
	defer s.endWrite(shared)
	if err := s.beginWrite(shared, BitsClaim(int64(len(chunk)), 1)); err != nil {
		return err
	}
	e := s.find(key)
	var state *loading
	if e != nil {
		// Held throughout, so that two clients' chunks cannot cross.
		e.mu.Lock()
		defer e.mu.Unlock()
		state = e.loading.Load()
	}
	if state != nil {
		// The format is not stored, so after a restart only the iterator tells it.
		if format := dump.FormatOf(state.plan.Description.Layout, iterator); format != state.plan.Format {
			state = &loading{dump.NewPlan(state.plan.Description, format), state.position}
		}
	}
	// RedisBloom's bare bitmap may look like anything.
	bare := state != nil && state.plan.Format == dump.RedisBloom
	switch {
	case iterator == 1 || !bare && dump.IsNativeHeader(chunk):
		return errHeader
	case e == nil:
		return ErrNotFound
	case state == nil && dump.IsHeld(&e.stack, iterator, chunk):
		s.tellMirrors(e, nil)
		return nil
	case state == nil:
		return fmt.Errorf("%w: the filter is whole, and takes no more chunks", ErrBadData)
	}

	piece, err := state.plan.Parse(iterator, chunk)
	if err != nil {
		return err
	}
	if piece.Position > state.position {
		return fmt.Errorf("%w: an earlier chunk is missing", ErrBadData)
	}
	if err := s.cover(BitsClaim(int64(len(piece.Data)), len(piece.Counts))); err != nil {
		return err
	}
	a := s.alterLocked(e)
	state.plan.Put(&e.stack, piece, &s.writer)
	progress := max(state.position, piece.End()) + 1
	if piece.End() == state.plan.End() {
		progress = 0
		e.stack.Import(s.k.clock.offset.Load(), &s.writer)
	}
	s.endEffects(a)
	s.record(effectLoaded, e.id, progress)
	s.k.shard.export.changed(e, effectLoaded, progress)
	e.setProgress(progress)
	s.writer.Changed = true
	s.settle(a)
	s.announce(e)
	return nil
}
