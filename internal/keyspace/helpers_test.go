package keyspace

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"pgregory.net/rapid"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

var errNoSpace, errAborted = errors.New("no space"), errors.New("aborted")

var strict = stack.Params{ErrorRate: 1e-12, Capacity: 10, Expansion: 2}

var must = testenv.Must

// memoryLog keeps its records. Position n follows the n-th.
type memoryLog struct {
	mu      sync.Mutex
	records [][]byte
	refusal error
	waited  Position
	claimed int64
	room    int64  // unless 0, the most that may be claimed
	onWait  func() // unless nil, called by each Wait
}

func (l *memoryLog) Writable(Purpose) error { return l.refusal }
func (l *memoryLog) Room(int64) error       { return nil }
func (l *memoryLog) ClaimNow(c Claim) error { return l.Claim(c) }
func (l *memoryLog) Unclaim(bytes int64)    { _ = l.Claim(Claim{Bytes: -bytes}) }

func (l *memoryLog) Claim(c Claim) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.room != 0 && l.claimed+c.Bytes > l.room {
		return errNoSpace
	}
	l.claimed += c.Bytes
	return nil
}

func (l *memoryLog) Append(record []byte) Position {
	l.mu.Lock()
	defer l.mu.Unlock()
	if int64(len(record))+FramingBytes > l.claimed {
		panic(fmt.Sprintf("a record of %d bytes, with %d claimed", len(record), l.claimed))
	}
	l.records = append(l.records, bytes.Clone(record))
	return Position(len(l.records))
}

func (l *memoryLog) Tail() Position {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Position(len(l.records))
}

func (l *memoryLog) Wait(position Position) error {
	if l.onWait != nil {
		l.onWait()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waited = position
	return nil
}

func start(t interface{ Cleanup(func()) }, options Options) (*Session, *memoryLog) {
	k, log := New(options), new(memoryLog)
	k.Start(log)
	t.Cleanup(k.Close)
	return k.NewSession(), log
}

// memoryStore is a Sink that calls between after each call, as if other clients ran meanwhile.
type memoryStore struct {
	position Position
	header   []byte
	filters  map[uint64][]byte
	chunks   map[[3]uint64][]byte
	between  func() error
}

func newStore() *memoryStore {
	return &memoryStore{header: []byte{1}, filters: map[uint64][]byte{}, chunks: map[[3]uint64][]byte{}}
}

func (m *memoryStore) Filter(id uint64, description []byte, firstLayer uint64) error {
	m.filters[id] = bytes.Clone(description)
	maps.DeleteFunc(m.chunks, func(key [3]uint64, _ []byte) bool { return key[0] == id && key[1] < firstLayer })
	return m.between()
}

func (m *memoryStore) Chunk(id, layer, index uint64, data []byte) error {
	m.chunks[[3]uint64{id, layer, index}] = bytes.Clone(data)
	return m.between()
}

func (m *memoryStore) Delete(id uint64) error {
	delete(m.filters, id)
	maps.DeleteFunc(m.chunks, func(key [3]uint64, _ []byte) bool { return key[0] == id })
	return m.between()
}

// save takes a snapshot, and keeps it unless between fails.
func (m *memoryStore) save(k *Keyspace, between func() error) {
	snapshot := k.Snapshot()
	next := memoryStore{snapshot.Position, snapshot.Header, maps.Clone(m.filters), maps.Clone(m.chunks), between}
	err := between()
	if err == nil {
		err = snapshot.Walk(&next)
	}
	if err == nil {
		*m = next
	}
	snapshot.Finish(err == nil)
}

// recover returns the keyspace that the store and the rest of the log give.
func (m *memoryStore) recover(t rapid.TB, log *memoryLog) *Keyspace {
	k := New(Options{})
	m.recoverInto(t, k, log)
	return k
}

func (m *memoryStore) recoverInto(t rapid.TB, k *Keyspace, log *memoryLog) {
	restorer, err := k.Restore(m.header)
	must(t, err)
	for _, id := range slices.Sorted(maps.Keys(m.filters)) {
		must(t, restorer.Filter(id, m.filters[id]))
	}
	restorer.EndFilters()
	for key, data := range m.chunks {
		must(t, restorer.NewChunkLoader().Chunk(key[0], key[1], key[2], data))
	}
	log.mu.Lock()
	defer log.mu.Unlock()
	for _, record := range log.records[m.position:] {
		must(t, k.Apply(record))
	}
}

// contents returns every entry's state and bits, by id, and the keyspace's totals.
func contents(k *Keyspace) map[uint64]string {
	k.lockAll()
	defer k.unlockAll()
	stats := k.stats()
	all := map[uint64]string{0: fmt.Sprint(stats.Keys, stats.Expiring, stats.Memory, k.nextID, k.timers.expiries.Len(), k.timers.windows.Len())}
	for i := range k.databases {
		for _, e := range k.databases[i].entries {
			state, plan := e.appendState(nil), dump.NewPlan(e.stack.Describe(), dump.Native)
			for piece := (dump.Piece{}); piece.End() < plan.Size(); {
				piece = plan.Take(&e.stack, piece.End(), nil)
				state = append(state, piece.Data...)
			}
			all[e.id] = string(state)
		}
	}
	return all
}

func items(format string, from, to int) (list [][]byte) {
	for i := from; i < to; i++ {
		list = append(list, fmt.Appendf(nil, format, i))
	}
	return list
}

func add(t rapid.TB, s *Session, key string, list [][]byte) {
	t.Helper()
	_, err := s.Add([]byte(key), list, make([]bool, len(list)), &strict)
	must(t, err)
}

func holds(t rapid.TB, s *Session, key string, list [][]byte) bool {
	t.Helper()
	found := make([]bool, len(list))
	must(t, s.Contains([]byte(key), list, found))
	return !slices.Contains(found, false)
}

type chunk struct {
	iterator int64
	data     []byte
}

func scanDump(s *Session, key string, between func()) (chunks []chunk, err error) {
	for c := (chunk{}); ; between() {
		if c.iterator, c.data, err = s.ScanDump([]byte(key), c.iterator); err != nil || c.iterator == 0 {
			return chunks, err
		}
		chunks = append(chunks, c)
	}
}

func loadDump(t rapid.TB, s *Session, key string, chunks []chunk) {
	t.Helper()
	for _, c := range chunks {
		must(t, s.LoadChunk([]byte(key), c.iterator, c.data))
	}
}
