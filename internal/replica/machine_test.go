package replica

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"pgregory.net/rapid"

	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/persist"
)

type fataler interface {
	Helper()
	Fatal(...any)
}

func must(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A ledger is a committed log, and machines that apply it without Raft between them.
type ledger struct {
	t    fataler
	root *testing.T
	log  *raft.InmemStore
	last uint64
	term uint64
}

func newLedger(t fataler, root *testing.T) *ledger {
	return &ledger{t: t, root: root, log: raft.NewInmemStore()}
}

func (l *ledger) machine() (m *machine, release func()) {
	dir, logger := l.root.TempDir(), slog.New(slog.DiscardHandler)
	store, err := persist.OpenSnapshots(persist.Options{Dir: dir, Logger: logger})
	must(l.t, err)
	keys := keyspace.New(keyspace.Options{Stored: true, LogDefaults: true})
	m = newMachine(keys, l.log, &snapshots{store: store, logger: logger, group: func() string { return "g" }}, func(err error) { l.t.Fatal(err) })
	must(l.t, m.load())
	return m, func() {
		keys.Close()
		keys.Reset()
		store.Close()
		os.RemoveAll(dir)
	}
}

func (l *ledger) commit(data []byte) {
	l.last++
	must(l.t, l.log.StoreLog(&raft.Log{Index: l.last, Term: l.term, Data: data}))
}

func (l *ledger) catchUp(m *machine) {
	for index := m.index.Load() + 1; index <= l.last; index++ {
		var log raft.Log
		must(l.t, l.log.GetLog(index, &log))
		m.Apply(&log)
	}
}

func (l *ledger) elect(m *machine) *reign {
	l.term++
	l.commit(beginEntry(nil, l.term, 0))
	l.catchUp(m)
	return m.crown(l.root.Context(), l.term, func(*reign) {})
}

func (l *ledger) drain(m *machine, r *reign) {
	for entry := r.take(); entry != nil; entry = r.take() {
		l.commit(entry)
	}
	l.catchUp(m)
}

func (l *ledger) save(m *machine, index uint64) error {
	return m.save(l.root.Context(), label{Index: index, Term: 1}, time.Millisecond)
}

func items(prefix string, count int) [][]byte {
	made := make([][]byte, count)
	for i := range made {
		made[i] = fmt.Appendf(nil, "%s%d", prefix, i)
	}
	return made
}

func add(t fataler, m *machine, key string, items [][]byte) {
	t.Helper()
	_, err := m.keys.NewSession().Add([]byte(key), items, make([]bool, len(items)), keyspace.WithDefaults)
	must(t, err)
}

// addAtOnce makes one record of all the items, which takes several entries if they are many.
func addAtOnce(t fataler, m *machine, key string, items [][]byte) {
	s := m.keys.NewSession()
	s.Atomically(func() {
		_, err := s.Add([]byte(key), items, make([]bool, len(items)), &stack.Params{ErrorRate: 0.01, Capacity: 100_000, Expansion: 2})
		must(t, err)
	})
}

// image returns a filter's counts, layers and bits.
func image(m *machine, key string) (image []byte) {
	s := m.keys.NewSession()
	for iterator := int64(0); ; {
		next, chunk, err := s.ScanDump([]byte(key), iterator)
		if err != nil || next == 0 {
			return image
		}
		image, iterator = append(image, chunk...), next
	}
}

func TestADeposedLeaderForgetsWhatWasNotCommitted(t *testing.T) {
	l := newLedger(t, t)
	old, release := l.machine()
	defer release()
	heir, release := l.machine()
	defer release()

	r := l.elect(old)
	add(t, old, "kept", items("a", 50))
	l.drain(old, r)
	kept := image(old, "kept")
	_, err := old.keys.NewSession().Delete([][]byte{[]byte("kept")})
	must(t, err)
	add(t, old, "lost", items("b", 50))
	if l.save(old, old.index.Load()) == nil {
		t.Fatal("uncommitted changes became a snapshot")
	}

	// Raft appends the old reign's entry after all, but in the new term.
	l.elect(heir)
	l.commit(r.take())
	for _, m := range []*machine{old, heir} {
		l.catchUp(m)
		if !bytes.Equal(image(m, "kept"), kept) || image(m, "lost") != nil {
			t.Fatal("a change of the deposed leader took effect")
		}
	}
	if r.wait(t.Context(), r.tail.Load(), time.Hour) {
		t.Fatal("a lost record was confirmed")
	}
}

func TestALeaderWhoseRecordsWereAllCommittedDoesNotReload(t *testing.T) {
	l := newLedger(t, t)
	m, release := l.machine()
	defer release()
	r := l.elect(m)
	add(t, m, "f", items("a", 50))
	l.commit(r.take())
	r.end() // before it has heard of the commit
	loads := m.loads.Load()
	l.elect(m)
	if m.loads.Load() != loads || !r.wait(t.Context(), r.tail.Load(), time.Hour) {
		t.Fatal("the committed record counted as lost")
	}
}

func TestALargeRecordIsAppliedWholeOrNotAtAll(t *testing.T) {
	l := newLedger(t, t)
	leader, release := l.machine()
	defer release()
	follower, release := l.machine()
	defer release()

	r := l.elect(leader)
	addAtOnce(t, leader, "f", items("a", 90_000))
	l.commit(r.take())
	l.catchUp(follower)
	if _, err := (saver{machine: follower}).Snapshot(); err == nil || image(follower, "f") != nil {
		t.Fatalf("the first piece was applied, or a snapshot was allowed after it (%v)", err)
	}

	r = l.elect(leader)
	addAtOnce(t, leader, "f", items("b", 90_000))
	l.drain(leader, r)
	l.catchUp(follower)
	if want := image(leader, "f"); want == nil || !bytes.Equal(image(follower, "f"), want) {
		t.Fatal("the follower differs from the leader")
	}
}

// The witness applies each entry once and never loads a snapshot. The others
// lead, are deposed, save, restart and receive snapshots, and must end up like it.
func TestAllMachinesEndWithTheSameFilters(t *testing.T) {
	keys, large := []string{"a", "b", "c"}, items("large", 40_000)
	rapid.Check(t, func(rt *rapid.T) {
		l := newLedger(rt, t)
		var machines [3]*machine
		for i := range machines {
			m, release := l.machine()
			defer release()
			machines[i] = m
		}
		witness, players := machines[0], machines[1:]
		leader := players[0]
		r := l.elect(leader)
		for step := range rapid.IntRange(1, 25).Draw(rt, "steps") {
			key, i := rapid.SampledFrom(keys).Draw(rt, "key"), rapid.IntRange(0, 1).Draw(rt, "player")
			m, other := players[i], players[1-i]
			switch rapid.SampledFrom([]string{"add", "add", "large", "delete", "commit", "drain", "apply", "elect", "save", "restart", "install"}).Draw(rt, "action") {
			case "add":
				add(rt, leader, key, items(fmt.Sprint(step, "-"), 80))
			case "large":
				addAtOnce(rt, leader, key, large)
			case "delete":
				_, err := leader.keys.NewSession().Delete([][]byte{[]byte(key)})
				must(rt, err)
			case "commit":
				if entry := r.take(); entry != nil {
					l.commit(entry)
				}
			case "drain":
				l.drain(leader, r)
			case "apply":
				l.catchUp(m)
			case "elect":
				leader, r = m, l.elect(m)
			case "save": // the cut comes later than Raft's index
				if index := m.index.Load(); !m.split.Load() {
					l.catchUp(m)
					_ = l.save(m, index) // it fails while records are uncommitted
				}
			case "restart":
				if m != leader {
					must(rt, m.Restore(nil))
				}
			case "install":
				if m != leader {
					m.snapshots.log = raft.NewInmemStore() // the ledger would make every snapshot a stale one
					if stored, _ := m.snapshots.label(); !isBehind(other, stored) {
						must(rt, transferSnapshot(rt, other, m))
					}
				}
			}
		}
		l.drain(leader, r)
		l.elect(witness)
		for _, m := range players {
			l.catchUp(m)
			for _, key := range keys {
				if !bytes.Equal(image(m, key), image(witness, key)) {
					rt.Fatalf("filter %q differs", key)
				}
			}
		}
	})
}

func isBehind(m *machine, other label) bool {
	stored, _ := m.snapshots.label()
	return stored.Index == 0 || stored.Index < other.Index
}

func TestASnapshotThatComesLateIsRefused(t *testing.T) {
	l := newLedger(t, t)
	leader, release := l.machine()
	defer release()
	follower, release := l.machine()
	defer release()
	r := l.elect(leader)
	must(t, l.save(leader, l.last))
	must(t, transferSnapshot(t, leader, follower))

	// The follower's log begins after the snapshot, and yet it must know the term there.
	must(t, follower.log.DeleteRange(1, l.last))
	var end raft.Log
	if err := follower.log.GetLog(l.last, &end); err != nil || end.Term != l.term {
		t.Fatalf("at the snapshot's end: %+v, %v", end, err)
	}
	must(t, transferSnapshot(t, leader, follower)) // the leader may not have heard of the first

	add(t, leader, "f", items("a", 5))
	l.drain(leader, r)
	if transferSnapshot(t, leader, follower) == nil {
		t.Fatal("a snapshot took the place of later entries")
	}
}

func transferSnapshot(t fataler, from, to *machine) error {
	meta, stream, err := from.snapshots.Open(sendID)
	must(t, err)
	defer stream.Close()
	into, err := to.snapshots.Create(meta.Version, meta.Index, meta.Term, meta.Configuration, meta.ConfigurationIndex, nil)
	must(t, err)
	if size, err := io.Copy(into, stream); err != nil {
		return errors.Join(err, into.Cancel())
	} else if size != meta.Size {
		t.Fatal("sent", size, "of", meta.Size, "bytes")
	}
	must(t, into.Close())
	return to.Restore(nil)
}

func FuzzParseEntry(f *testing.F) {
	f.Add(appendRecord(beginEntry(nil, 3, 7), []byte("record")))
	f.Add(splitRecord(3, 7, []byte("piece"))[0])
	f.Fuzz(func(t *testing.T, data []byte) {
		e, err := parseEntry(data)
		if err != nil {
			return
		}
		if p := e.piece; p != nil && p.offset+uint64(len(p.data)) > p.size {
			t.Fatalf("a piece reaches past its record: %+v", p)
		}
		if void(&raft.Log{Term: e.term, Data: data}) {
			t.Fatal("an entry is void in its own term")
		}
	})
}
