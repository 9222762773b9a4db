package keyspace

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/bloomd-io/bloomd/internal/cluster/slot"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/wire"
)

// ErrImportLost says that an import has to begin again, after a flush or a change of leader.
var ErrImportLost = errors.New("what had arrived was flushed or lost")

// slowChanges is how many changes to large filters make one record. Each may wait for a huge page, with all locks held.
const slowChanges = 8

// An Import makes strays from the stream of an [Export], and logs them as any other filters.
type Import struct {
	s       *Session
	slots   slot.Set
	entries map[uint64]*entry // by their number in the stream
	windows []*entry
}

// Import begins an import, in place of any other, if there is room for a load. The slots must not be served, and must have no keys.
func (s *Session) Import(slots *slot.Set, load Load) (*Import, error) {
	if !s.k.budget.hasRoom(load.Memory) {
		return nil, fmt.Errorf("the filters need %d bytes of memory, and maxmemory leaves %d", load.Memory, s.k.Spare())
	} else if err := s.Room(load.Bytes); err != nil && load.Bytes > 0 {
		return nil, err
	}
	s.k.lockAll()
	defer s.k.unlockAll()
	s.k.shard.importing = &Import{s: s, slots: *slots, entries: map[uint64]*entry{}}
	return s.k.shard.importing, nil
}

// Close ends the import, if there is one. What has arrived stays.
func (m *Import) Close() {
	if m != nil {
		m.s.k.lockAll()
		defer m.s.k.unlockAll()
		if m.Check() == nil {
			m.s.k.shard.importing = nil
		}
	}
}

// Check returns ErrImportLost unless all that has arrived is still there. It is for use inside Atomically.
func (m *Import) Check() error {
	if m.s.k.shard.importing != m {
		return ErrImportLost
	}
	return nil
}

// Apply takes the stream's next portion. After an error the import must not go on.
func (m *Import) Apply(p Portion) (err error) {
	for _, block := range p.Blocks {
		for r := wire.NewReader(block); r.More(); {
			if err := m.write(Claim{Bytes: int64(len(block) + len(block)/4)}, func() error { return m.applySome(r) }); err != nil {
				return err
			}
		}
	}
	if p.Last {
		m.expectDumps(p.Reused)
		err = m.shiftWindows(m.s.k.clock.now() - p.Clock)
	}
	return err
}

// applySome applies the changes of one record.
func (m *Import) applySome(r *wire.Reader) (err error) {
	for slow := 0; r.More() && err == nil && slow < slowChanges; {
		code, number, fields := r.Uint(), r.Uint(), r.Bytes(r.Uint())
		if err = cmp.Or(r.Err(), m.s.cover(Claim{Bytes: int64(len(fields)) + effectBytes})); err == nil {
			err = m.apply(code, number, fields)
		}
		if e := m.entries[number]; e != nil && !e.dead && e.stack.Newest().Shape().Bytes > smallMerge {
			slow++
		}
	}
	return err
}

// expectImport prepares the large bitmaps of a filter that is arriving: the stream brings adds while they are still being filled.
func (k *Keyspace) expectImport(e *entry) {
	if k.isStray(e) && e.stack.Newest().Shape().Bytes > smallMerge {
		for _, level := range e.stack.Levels() {
			level.StartSmall()
		}
	}
}

// expectDumps prepares for BF.SCANDUMP iterations that began at the source, and will be redirected here.
func (m *Import) expectDumps(reused []byte) {
	k := m.s.k
	if len(reused) > 0 {
		k.dumps.readReused(wire.NewReader(reused))
	}
	k.writers.RLock()
	defer k.writers.RUnlock()
	k.dumps.mu.Lock()
	defer k.dumps.mu.Unlock()
	k.dumps.reused.expectUnknown(k.nextID)
}

// write makes one record.
func (m *Import) write(claim Claim, change func() error) error {
	return m.s.writeAlone(claim, func() error {
		if err := m.Check(); err != nil {
			return err
		}
		return change()
	})
}

func (m *Import) apply(code, number uint64, fields []byte) (err error) {
	s, k, r := m.s, m.s.k, wire.NewReader(fields)
	e := m.entries[number]
	var full error
	switch {
	case code == effectMirrored:
		n := readName(r)
		if err = r.End(); err == nil {
			s.recordMirrored(n, true)
		}
		return err
	case code == effectCreate && e == nil:
		return m.create(number, r)
	case e == nil || e.dead:
		return wire.ErrMalformed
	case code == effectAlter || code == effectLoaded:
		used := k.budget.used.Load()
		if err = k.applyAlteration(code, e, r); k.budget.used.Load() > used && !k.budget.hasRoom(0) {
			full = ErrMemory // the new layer is there, so it has to be logged all the same
		}
	case code == effectDelete:
		delete(m.entries, number)
		k.remove(e)
	case code == effectExpire:
		k.setExpiry(e, r.Time())
	case code == effectRename:
		key := r.Text()
		if !m.slots.Has(slot.Of(key)) {
			return wire.ErrMalformed
		}
		k.rename(e, e.db, key)
	default:
		return wire.ErrMalformed
	}
	if err = cmp.Or(err, r.End()); err == nil && s.writer.Recording {
		s.record(code, e.id)
		s.writer.Effects = append(s.writer.Effects, fields...)
	}
	return cmp.Or(err, full)
}

func (m *Import) create(number uint64, r *wire.Reader) error {
	db, key, expireAt, progress := r.UintTo(Databases-1), r.Bytes(r.Uint()), r.Time(), r.Uint()
	description, err := stack.ReadDescription(r, make([]stack.LayerState, 0, 1))
	if err = cmp.Or(err, r.End()); err != nil || !m.slots.Has(slot.Of(string(key))) {
		return cmp.Or(err, wire.ErrMalformed)
	}
	e, err := m.s.newEntry(uint8(db), key, expireAt, &m.s.k.budget, func(e *entry, w *stack.Writer) error {
		err := e.stack.Restore(description, w)
		if err == nil {
			e.setProgress(progress)
		}
		return err
	})
	if err == nil {
		m.s.k.bind(e)
		if m.entries[number] = e; e.stack.Windowed() {
			m.windows = append(m.windows, e)
		}
	}
	return err
}

// shiftWindows puts windows on this keyspace's clock. That is ahead of the source's by a little
// less than shift, which includes the last portion's time on the way, so no item goes early.
func (m *Import) shiftWindows(shift int64) error {
	for some := range slices.Chunk(m.windows, dropBatch) {
		err := m.write(Claim{Bytes: int64(len(some)) * retireBytes}, func() error {
			for _, e := range some {
				if e.dead || e.loading.Load() != nil { // a half-loaded filter keeps the times of its dump
					continue
				}
				if err := m.s.cover(BitsClaim(0, len(e.stack.Levels())+1)); err != nil {
					return err
				}
				a := m.s.alter(e)
				e.stack.Shift(shift, &m.s.writer)
				m.s.finish(a)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
