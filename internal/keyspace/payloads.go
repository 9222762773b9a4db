package keyspace

import (
	"errors"
	"iter"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/rdb"
)

var errFlushed = errors.New("the database was flushed while the filter was being restored")

// DumpPayload writes a filter's payload for DUMP into the memory that room gives it, so that there is only one copy.
func (s *Session) DumpPayload(key []byte, room func(size uint64) ([]byte, error)) error {
	var payload []byte
	var refusal error
	err := s.inspect(key, func(filter *stack.Stack) {
		description, levels := filter.Export(s.k.clock.offset.Load()), filter.Levels()
		if payload, refusal = room(rdb.PayloadSize(description)); refusal == nil {
			rdb.WritePayload(payload, description, func(index int, bitmap []byte) { levels[index].Read(bitmap, 0) })
		}
	})
	if err != nil {
		return err
	} else if refusal == nil {
		rdb.SealPayload(payload)
	}
	return refusal
}

// A Restoration is a filter to be made from a payload.
type Restoration struct {
	Key      []byte
	Payload  *rdb.Payload
	ExpireAt int64 // Unix milliseconds, or 0 for never
	Replace  bool
}

// RestoreClaim covers a restoration in one record.
func RestoreClaim(key []byte, d stack.Description) Claim {
	return BitsClaim(int64(d.Bytes()), len(d.Layers)).Plus(KeyClaim(key, len(d.Layers)))
}

// RestorePayload makes a filter, or changes nothing. One whose time has passed only deletes what it replaces.
// A large one goes in steps, as a merge without inputs: see staging.go.
func (s *Session) RestorePayload(r Restoration) error {
	for {
		m, err := s.beginRestore(r)
		if m != nil {
			err = s.restoreInSteps(m, r)
			s.endMerge(m)
		}
		if errors.Is(err, errInterrupted) {
			return errFlushed
		} else if !s.awaitMerge(err) {
			return err
		}
	}
}

// beginRestore returns a merge for a restoration that has to go in steps, and does any other itself.
func (s *Session) beginRestore(r Restoration) (*merge, error) {
	description, claim := r.Payload.Description, KeyClaim(r.Key, 1)
	atOnce := s.atomic || description.Bytes() <= smallMerge
	if atOnce {
		claim = RestoreClaim(r.Key, description)
	}
	defer s.endWrite(exclusive)
	if err := s.beginWrite(exclusive, claim); err != nil {
		return nil, err
	}
	if err := s.checkMerging(r.Key); err != nil {
		return nil, err
	}
	switch old := s.find(r.Key); {
	case old != nil && !r.Replace:
		return nil, ErrExists
	case r.ExpireAt != 0 && r.ExpireAt <= s.now():
		if old != nil {
			s.remove(old)
		}
		return nil, nil
	case atOnce:
		return nil, s.restoreAtOnce(r)
	}
	return s.k.merges.begin(&merge{name: name{s.db, string(r.Key)}})
}

func (s *Session) restoreAtOnce(r Restoration) error {
	return s.createFilled(r.Key, r.ExpireAt, r.Payload.Description, func(filter *stack.Stack) {
		f := newFiller(filter, r.Payload)
		defer f.stop()
		for !f.step(s) {
		}
	})
}

func (s *Session) restoreInSteps(m *merge, r Restoration) error {
	if err := s.stage(m, r.Payload.Description); err != nil {
		return err
	}
	f := newFiller(&m.result.stack, r.Payload)
	defer f.stop()
	claim := stepClaim
	if r.Payload.Description.Window != 0 {
		claim = claim.Plus(BitsClaim(0, len(r.Payload.Description.Layers)))
	}
	if err := s.fillResult(m, claim, func() (bool, error) { return f.step(s), nil }); err != nil {
		return err
	}
	return s.placeFilled(m, r.ExpireAt, r.Replace)
}

// A filler puts a payload's bits into the empty filter of its description.
type filler struct {
	filter *stack.Stack
	next   func() (dump.Piece, bool)
	stop   func()
	layers []stack.LayerState // the first is being filled
	offset uint64             // in that one
	rest   []byte             // of the latest piece
}

func newFiller(filter *stack.Stack, payload *rdb.Payload) *filler {
	next, stop := iter.Pull(payload.Pieces)
	return &filler{filter: filter, next: next, stop: stop, layers: payload.Description.Layers}
}

// step writes at most stack.StepBytes to stack.StepLayers, and reports whether that was the last.
func (f *filler) step(s *Session) (done bool) {
	levels := f.filter.Levels()
	for room, layers := stack.StepBytes, 0; room > 0 && layers < stack.StepLayers; {
		if len(f.rest) == 0 {
			piece, more := f.next()
			if !more {
				f.filter.Import(s.k.clock.offset.Load(), &s.writer)
				return true
			}
			f.rest = piece.Data
		}
		size, state := min(len(f.rest), room), f.layers[0]
		levels[state.Number-levels[0].Number()].SetBits(f.rest[:size], f.offset, &s.writer)
		f.rest, f.offset, room = f.rest[size:], f.offset+uint64(size), room-size
		if f.offset == state.Bytes {
			f.layers, f.offset, layers = f.layers[1:], 0, layers+1
		}
	}
	return false
}
