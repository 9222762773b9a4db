package consensus

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/bloomd-io/bloomd/internal/wire"
)

// A Journal is a stream of records, in which a position is an offset.
type Journal interface {
	// Append takes a copy of a record, which survives whole or not at all, and returns the position after it.
	Append(record []byte) (end uint64)
	// Scan passes the synced records from one's position on to visit, until that returns false. Their bytes are reused.
	Scan(from uint64, visit func(record []byte) bool) error
}

// Limits are the sizes that a simulation shrinks. A field that is 0 has its default.
type Limits struct {
	Cache     int    // bytes of the newest entries that are kept in memory
	SeekPoint uint64 // bytes of journal from one seek point to the next
	Entry     uint64 // bytes of records in an entry, and of entries in a message
}

var errUnreadable = errors.New("the group's log cannot be read")

// entryOverhead is about what an entry takes in memory beside its data.
const entryOverhead = 128

// A Log is Raft's log and hard state, in the journal. Each record is
//
//	term, vote, commit, then any entries (see AppendEntries)
//
// so that a term, its vote and the entries that came with them are stored in one step.
// Nothing is erased: an entry replaces any earlier one of its index, and all after that.
type Log struct {
	journal Journal
	limits  Limits
	buffer  []byte // belongs to the writer

	mu     sync.Mutex // guards the rest
	label  Label      // of the stored snapshot
	state  HardState
	terms  []Point // the entry before the first one held, and then the first entry of each later term
	last   uint64  // the index of the last entry
	seeks  []seekPoint
	end    uint64      // the journal's position
	cache  []*pb.Entry // the newest entries, up to last
	cached int         // their bytes
	// scanned is the entries that were last read from the journal for a message. Until the member answers,
	// the library asks for them again at each heartbeat, and so at each ReadIndex.
	scanned []*pb.Entry
}

// A seekPoint is a position from which on the journal has an entry and all after it.
type seekPoint struct{ index, position uint64 }

// NewLog returns the log that follows a snapshot, whose replay starts at a position of the journal.
func NewLog(label Label, position uint64, limits Limits) *Log {
	l := &Log{limits: Limits{cmp.Or(limits.Cache, 4<<20), cmp.Or(limits.SeekPoint, 256<<10), cmp.Or(limits.Entry, maxEntry)}}
	l.reset(label, position)
	return l
}

func (l *Log) reset(label Label, position uint64) {
	l.label, l.state, l.terms, l.last, l.end = label, label.State, []Point{label.Last}, label.Last.Index, position
	l.seeks, l.cache, l.cached, l.scanned = nil, nil, 0, nil
}

// Replay takes the journal's next record, which ends at a position.
func (l *Log) Replay(record []byte, end uint64) error {
	state, entries, err := parseRecord(record)
	if err != nil {
		return err
	}
	if len(entries) > 0 && entries[0].GetIndex() > l.last+1 {
		return fmt.Errorf("entry %d follows entry %d", entries[0].GetIndex(), l.last)
	}
	l.note(state, entries, end)
	return nil
}

// Record returns the record of a hard state and some entries.
func Record(buffer []byte, state HardState, entries []*pb.Entry) []byte {
	return AppendEntries(wire.AppendUints(buffer, state.Term, state.Vote, state.Commit), entries)
}

func parseRecord(record []byte) (HardState, []*pb.Entry, error) {
	r := wire.NewReader(record)
	state := HardState{r.Uint(), r.Uint(), r.Uint()}
	entries := ReadEntries(r)
	return state, entries, r.Err()
}

// append writes a record. There is one writer.
func (l *Log) append(state HardState, entries []*pb.Entry) {
	l.buffer = Record(l.buffer[:0], state, entries)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.note(state, entries, l.journal.Append(l.buffer))
	for _, e := range entries {
		l.cache, l.cached = append(l.cache, e), l.cached+len(e.GetData())+entryOverhead
	}
	for l.cached > l.limits.Cache {
		l.uncache(0, 1)
	}
	if cap(l.buffer) > 4*maxEntry {
		l.buffer = nil
	}
}

// note updates the index of the log for a record that ends at a position of the journal.
func (l *Log) note(state HardState, entries []*pb.Entry, end uint64) {
	start := l.end
	if l.state, l.end = state, end; len(entries) == 0 {
		return
	}
	// A replay may start with entries that the snapshot covers.
	first := max(entries[0].GetIndex(), l.terms[0].Index+1)
	if first <= l.last {
		l.uncache(max(len(l.cache)-int(l.last-first+1), 0), len(l.cache))
		l.terms = slices.DeleteFunc(l.terms, func(p Point) bool { return p.Index >= first })
		l.seeks = slices.DeleteFunc(l.seeks, func(p seekPoint) bool { return p.index >= first })
		l.last, l.scanned = first-1, nil
	}
	for _, e := range entries {
		if e.GetIndex() < first {
			continue
		}
		if l.last++; e.GetTerm() != l.terms[len(l.terms)-1].Term {
			l.terms = append(l.terms, Point{e.GetTerm(), l.last})
		}
		if n := len(l.seeks); n == 0 || start-l.seeks[n-1].position >= l.limits.SeekPoint {
			l.seeks = append(l.seeks, seekPoint{l.last, start})
		}
	}
}

// uncache drops entries from either end of the cache.
func (l *Log) uncache(from, to int) {
	for _, e := range l.cache[from:to] {
		l.cached -= len(e.GetData()) + entryOverhead
	}
	if clear(l.cache[from:to]); from == 0 {
		l.cache = l.cache[to:]
	} else {
		l.cache = l.cache[:from]
	}
}

// seek returns the last of seeks that is not after an entry, which the log must hold.
func (l *Log) seek(index uint64) int {
	i, found := slices.BinarySearchFunc(l.seeks, index, func(p seekPoint, index uint64) int { return cmp.Compare(p.index, index) })
	if found {
		return i
	}
	return i - 1
}

// positionAfter returns a position from which on the journal has all entries after index.
func (l *Log) positionAfter(index uint64) uint64 {
	if index >= l.last {
		return l.end
	}
	return l.seeks[l.seek(index+1)].position
}

// reaches reports whether the log still has the entries in (from, to], and they take at most so many bytes.
func (l *Log) reaches(from, to, most uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return from >= l.terms[0].Index && (from >= to || l.positionAfter(to)-l.positionAfter(from) <= most)
}

func termAt(terms []Point, index uint64) uint64 {
	i := len(terms) - 1
	for terms[i].Index > index {
		i--
	}
	return terms[i].Term
}

// compact notes a stored snapshot, and forgets the entries up to index, but none that the snapshot lacks. If more than
// most bytes of entries that it covers would stay, it forgets all of those. It returns the journal's position to keep from.
func (l *Log) compact(label Label, index, most uint64) uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.label, index = label, max(min(index, label.Last.Index), l.terms[0].Index)
	if l.positionAfter(label.Last.Index)-l.positionAfter(index) > most {
		index = label.Last.Index
	}
	position := l.positionAfter(index)
	base := Point{termAt(l.terms, index), index}
	l.terms = slices.Insert(slices.DeleteFunc(l.terms, func(p Point) bool { return p.Index <= index }), 0, base)
	if index < l.last {
		l.seeks = slices.Delete(l.seeks, 0, l.seek(index+1))
		l.seeks[0].index = index + 1
	} else {
		l.seeks = nil
	}
	l.uncache(0, max(len(l.cache)-int(l.last-index), 0))
	return position
}

// InitialState implements [raft.Storage].
func (l *Log) InitialState() (*pb.HardState, *pb.ConfState, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	state := l.state
	state.Commit = max(state.Commit, l.label.Last.Index)
	return &pb.HardState{Term: &state.Term, Vote: &state.Vote, Commit: &state.Commit}, l.label.configuration().Members.confState(), nil
}

func (l Label) configuration() Configuration {
	if l.Latest != nil && l.Last.before(l.Latest.At) {
		return *l.Latest
	}
	return l.Configuration
}

// FirstIndex implements [raft.Storage].
func (l *Log) FirstIndex() (uint64, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.terms[0].Index + 1, nil
}

// LastIndex implements [raft.Storage].
func (l *Log) LastIndex() (uint64, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.last, nil
}

// Term implements [raft.Storage].
func (l *Log) Term(index uint64) (uint64, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case index < l.terms[0].Index:
		return 0, raft.ErrCompacted
	case index > l.last:
		return 0, raft.ErrUnavailable
	}
	return termAt(l.terms, index), nil
}

// Entries implements [raft.Storage]. It reads the journal only for what the cache has dropped.
func (l *Log) Entries(from, to, most uint64) (entries []*pb.Entry, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case from <= l.terms[0].Index:
		return nil, raft.ErrCompacted
	case to > l.last+1:
		return nil, raft.ErrUnavailable
	}
	if n := uint64(len(l.scanned)); n > 0 && l.scanned[0].GetIndex() == from && from+n <= to && most == l.limits.Entry {
		return l.scanned, nil
	}
	var size uint64
	full := false
	take := func(e *pb.Entry) bool {
		if size += uint64(len(e.GetData())) + entryOverhead; size > most && len(entries) > 0 {
			full = true
		} else {
			entries, from = append(entries, e), from+1
		}
		return !full
	}
	cachedFrom := l.last + 1 - uint64(len(l.cache))
	if stop := min(to, cachedFrom); from < stop {
		var parseErr error
		err := l.journal.Scan(l.positionAfter(from-1), func(record []byte) bool {
			var stored []*pb.Entry
			_, stored, parseErr = parseRecord(record)
			for _, e := range stored {
				// Entries that agree in index and term are the same (thesis §3.5). Others have been replaced.
				if from < stop && !full && e.GetIndex() == from && e.GetTerm() == termAt(l.terms, from) {
					e.Data = bytes.Clone(e.Data)
					take(e)
				}
			}
			return parseErr == nil && from < stop && !full
		})
		if err = errors.Join(err, parseErr); err != nil || from < stop && !full {
			return nil, fmt.Errorf("%w at entry %d: %w", errUnreadable, from, cmp.Or(err, errors.New("it is missing")))
		}
		if most == l.limits.Entry {
			l.scanned = slices.Clip(entries)
		}
	}
	for !full && from < to && take(l.cache[from-cachedFrom]) {
	}
	return entries, nil
}

// Snapshot implements [raft.Storage].
func (l *Log) Snapshot() (*pb.Snapshot, error) { return l.stored().Snapshot(), nil }

// stored returns the label of the stored snapshot.
func (l *Log) stored() Label {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.label
}

// labelFor returns the label of a snapshot that is about to be stored, and where its replay will start.
func (l *Log) labelFor(summary Summary) (Label, uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	label := Label{Summary: summary, State: l.state}
	if latest := l.label.Latest; latest != nil && summary.Last.before(latest.At) {
		label.Latest = latest
	}
	return label, l.positionAfter(summary.Last.Index)
}
