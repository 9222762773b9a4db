package keyspace

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/bloomd-io/bloomd/internal/cluster/slot"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
)

var allSlots = func() *slot.Set {
	all := new(slot.Set)
	all.Add(0, slot.Count-1)
	return all
}()

func serve(t rapid.TB, s *Session, slots Slots) {
	t.Helper()
	must(t, s.SetShard(Shard{Slots: &slots, State: []byte("state")}, nil))
}

// A transfer moves all slots from one keyspace to another.
type transfer struct {
	from, to *Session
	toLog    *memoryLog
	out      *Export
	in       *Import
}

func newTransfer(t *testing.T, target Options) *transfer {
	x := new(transfer)
	x.from, _ = start(t, Options{Stored: true})
	x.to, x.toLog = start(t, target)
	return x
}

func (x *transfer) begin(t rapid.TB, step int) {
	serve(t, x.from, Slots{Served: *allSlots})
	serve(t, x.to, Slots{})
	var err error
	x.out = x.from.k.Export(allSlots, step)
	x.in, err = x.to.Import(allSlots, Load{})
	must(t, err)
}

// pass passes one portion on, and reports whether that was the last.
func (x *transfer) pass(t rapid.TB, frozen bool) (last bool, err error) {
	p, err := x.out.Take()
	must(t, err)
	p.Last = p.Last && frozen
	return p.Last, x.in.Apply(p)
}

func (x *transfer) finish(t rapid.TB) {
	for last := false; !last; {
		var err error
		last, err = x.pass(t, true)
		must(t, err)
	}
	serve(t, x.to, Slots{Served: *allSlots})
}

// filtersOf returns the state and bits of each filter, which begin with its name.
func filtersOf(k *Keyspace) map[string]bool {
	filters := map[string]bool{}
	for id, filter := range contents(k) {
		filters[filter] = id != 0
	}
	maps.DeleteFunc(filters, func(_ string, isFilter bool) bool { return !isFilter })
	return filters
}

func TestAnImportIsExactWhateverHappensDuringTheExport(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		rapid.SyncTest(t, func(t *rapid.T) {
			x := new(transfer)
			x.from, _ = start(t, Options{Stored: true})
			x.to, x.toLog = start(t, Options{Stored: true})
			store := newStore()
			for range random.IntN(20) {
				act(x.from, random)
			}
			x.begin(t, 1<<random.IntN(18))
			for range random.IntN(30) {
				for range random.IntN(4) {
					act(x.from, random)
				}
				time.Sleep(time.Duration(random.IntN(200)) * time.Millisecond)
				synctest.Wait()
				_, err := x.pass(t, false)
				if must(t, err); random.IntN(10) == 0 {
					store.save(x.to.k, func() error { return nil })
				}
				if stats := x.to.Stats(); stats.Keys != [Databases]int{} || x.to.Scan(0, 10, func(key string) { t.Fatalf("SCAN shows %s", key) }) != 0 {
					t.Fatalf("the target shows %v keys that it does not serve", stats.Keys)
				}
			}
			x.finish(t)
			synctest.Wait()
			if got, want := filtersOf(x.to.k), filtersOf(x.from.k); !maps.Equal(got, want) || x.to.Stats().Memory != x.from.Stats().Memory {
				t.Fatalf("the target has %+v, and the source %+v", x.to.Stats(), x.from.Stats())
			}
			checkRecovery(t, x.to.k, store, x.toLog)

			x.out.Close()
			for serve(t, x.from, Slots{}); x.from.k.Strays() > 0; {
				must(t, x.from.DropStrays())
			}
			if used := x.from.Stats().Memory; used != 0 {
				t.Fatalf("the source still has %d bytes", used)
			}
		})
	})
}

func TestAKeyOnItsWayOutlivesItsOldExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		x, list := newTransfer(t, Options{}), items("%d", 0, 3)
		for _, key := range []string{"extended", "expiring"} {
			add(t, x.from, key, list)
			_, err := x.from.SetExpiry([]byte(key), time.Now().UnixMilli()+1000, nil)
			must(t, err)
		}
		x.begin(t, ExportStep)
		_, err := x.pass(t, false)
		must(t, err)
		x.from.k.Close() // so that the target has to expire the other by itself
		_, err = x.from.SetExpiry([]byte("extended"), 0, nil)
		must(t, err)
		time.Sleep(time.Minute)
		x.finish(t)
		synctest.Wait()
		if !holds(t, x.to, "extended", list) || x.to.Len() != 1 {
			t.Errorf("the target has %d keys, and should have only the one that was extended", x.to.Len())
		}
	})
}

func TestAWindowKeepsItsTimeUnderAnotherClock(t *testing.T) {
	for _, ahead := range []time.Duration{-time.Hour, 0, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			x, list := newTransfer(t, Options{}), items("%d", 0, 3)
			x.to.k.clock.offset.Store(ahead.Milliseconds())
			must(t, x.from.Reserve([]byte("w"), stack.Params{ErrorRate: 1e-9, Capacity: 10, Expansion: 2, Window: time.Minute}))
			add(t, x.from, "w", list)
			x.begin(t, ExportStep)
			_, err := x.pass(t, false)
			must(t, err)
			time.Sleep(20 * time.Second)
			x.finish(t)
			if time.Sleep(69 * time.Second); !holds(t, x.to, "w", list) {
				t.Errorf("%v ahead: the window forgot early", ahead)
			}
			if time.Sleep(2 * time.Second); holds(t, x.to, "w", list) {
				t.Errorf("%v ahead: the window does not forget", ahead)
			}
		})
	}
}

func TestAnExportHoldsWritersBackAndEndsAllTheSame(t *testing.T) {
	const step = 4 << 10
	x := newTransfer(t, Options{})
	must(t, x.from.Reserve([]byte("f"), stack.Params{ErrorRate: 1e-9, Capacity: 100_000, Expansion: 2}))
	add(t, x.from, "f", items("%d", 0, 1000))
	x.begin(t, step)
	added, portions := 1000, 0
	for ; portions == 0 || !x.out.NearlyDone(); portions++ {
		_, err := x.pass(t, false)
		must(t, err)
		for x.from.Enter(); x.from.Admit(Need{Slot: slot.Of("f"), Write: true}) == Admitted; added += 10 {
			add(t, x.from, "f", items("%d", added, added+10))
		}
		if x.from.Admit(Need{Slot: slot.Of("f")}) != Admitted || x.out.backlog > maxBacklog*step+2*ChunkSize || portions > 1000 {
			t.Fatalf("after %d portions the backlog is %d bytes, or lookups are held too", portions, x.out.backlog)
		}
	}
	if x.finish(t); !holds(t, x.to, "f", items("%d", 0, added)) {
		t.Error("an item is denied")
	}
}

// Such is a follower's client, beside one on the leader that is woken at once.
func TestAWriterThatMissesAnOpeningStillGetsItsTurn(t *testing.T) {
	x := newTransfer(t, Options{})
	must(t, x.from.Reserve([]byte("f"), stack.Params{ErrorRate: 1e-9, Capacity: 100_000, Expansion: 2}))
	add(t, x.from, "f", items("%d", 0, 1000))
	x.begin(t, 4<<10)
	k, added := x.from.k, 1000
	admitted := func(s *Session) bool { return s.Enter() && s.Admit(Need{Slot: slot.Of("f"), Write: true}) == Admitted }
	pass := func() {
		_, err := x.pass(t, false)
		for must(t, err); admitted(x.from); added += 10 {
			add(t, x.from, "f", items("%d", added, added+10))
		}
	}
	pass()
	late := k.NewSession()
	if admitted(late) || k.Backlog() != int64(x.out.backlog) {
		t.Fatalf("a writer is let in, or a backlog of %d is reported as %d", x.out.backlog, k.Backlog())
	}
	for openings := k.Openings(); k.Openings() == openings; {
		pass()
	}
	if first, second := admitted(late), admitted(late); !first || second {
		t.Errorf("after an opening its first write is let in: %t, and its second: %t", first, second)
	}
}

func TestAnImportEndsWithoutRoomOrAfterAFlush(t *testing.T) {
	x := newTransfer(t, Options{MaxMemory: 20 << 10})
	if _, err := x.to.Import(allSlots, Load{Memory: 1 << 20}); err == nil {
		t.Error("a load that cannot fit is let in")
	}
	add(t, x.from, "f", items("%d", 0, 1))
	x.begin(t, ExportStep)
	_, err := x.pass(t, false)
	must(t, err)
	add(t, x.from, "f", items("%d", 0, 10_000))
	if _, err := x.pass(t, false); !errors.Is(err, ErrMemory) {
		t.Errorf("growth past the limit: %v", err)
	}
	checkRecovery(t, x.to.k, newStore(), x.toLog)
	must(t, x.to.Flush(true))
	if err := x.in.Apply(Portion{Blocks: [][]byte{{effectDelete, 1, 0}}}); !errors.Is(err, ErrImportLost) {
		t.Errorf("after a flush: %v", err)
	}
}

func TestARequestIsVoidIfItsSlotChangesUnderIt(t *testing.T) {
	key, list := []byte("f"), items("%d", 0, 1)
	for _, clustered := range []bool{false, true} {
		for _, write := range []bool{false, true} {
			s, _ := start(t, Options{})
			if add(t, s, "f", items("%d", 1, 2)); clustered {
				serve(t, s, Slots{Served: *allSlots})
			}
			if s.Enter() && s.Admit(Need{Slot: slot.Of("f"), Write: write}) != Admitted {
				t.Fatal("it is not admitted")
			}
			serve(t, s.k.NewSession(), Slots{Served: *allSlots, Frozen: *allSlots})
			if write {
				_, _ = s.Add(key, list, make([]bool, 1), nil)
			}
			if s.Leave() || holds(t, s, "f", list) {
				t.Errorf("clustered %t, write %t: it stands, or has changed the filter", clustered, write)
			}
		}
	}
}

// The merge has passed the check of its slot, and waits for the log between two of its steps.
func TestAMergeUnderWayDoesNotLandInAFrozenSlot(t *testing.T) {
	s, log := start(t, Options{Stored: true})
	must(t, s.Reserve([]byte("{a}source"), stack.Params{ErrorRate: 0.01, Capacity: 2_000_000}))
	add(t, s, "{a}source", items("%d", 0, 1000))
	serve(t, s, Slots{Served: *allSlots})
	other, before := s.k.NewSession(), s.Stats().Memory
	s.k.Close() // its sweeper waits for the log too
	log.onWait = func() { serve(t, other, Slots{Served: *allSlots, Frozen: *allSlots}) }
	s.Enter()
	s.Admit(Need{Slot: slot.Of("a"), Write: true})
	err := s.Merge([]byte("{a}result"), [][]byte{[]byte("{a}source")}, false)
	stands := s.Leave()
	if s.k.Sweep(); err == nil || stands || s.Len() != 1 || s.Stats().Memory != before {
		t.Errorf("the merge gave %v, stands %t, and left %+v", err, stands, s.Stats())
	}
}

func TestTheIndexOfSlotsFollowsTheKeysAndCostsNothingWithoutACluster(t *testing.T) {
	s, _ := start(t, Options{})
	for i := range 3000 {
		add(t, s, fmt.Sprintf("{%d}%d", i%3, i), items("%d", 0, 1))
	}
	alone := s.Stats().Memory
	for _, slots := range []*Slots{{Served: *allSlots}, nil} {
		must(t, s.SetShard(Shard{Slots: slots}, nil))
		_, err := s.Rename([]byte("{0}0"), []byte("{1}0"), true)
		must(t, err)
		if n, keys := s.CountInSlot(slot.Of("0")), s.KeysInSlot(slot.Of("1"), 5000); n != 999 || len(keys) != 1001 {
			t.Errorf("the slots have %d and %d keys", n, len(keys))
		}
		_, err = s.Rename([]byte("{1}0"), []byte("{0}0"), true)
		must(t, err)
	}
	if index := s.k.databases[0].slots; index.counts != nil || index.lists.links != nil || s.Stats().Memory != alone {
		t.Errorf("the index is still there, or %d bytes are in use and not %d", s.Stats().Memory, alone)
	}
}

// A run of adds goes on after one that a full filter has cut short. Run again, the first would be answered "seen".
func TestARequestThatHasAddedStandsIfItsSlotThenFreezes(t *testing.T) {
	s, _ := start(t, Options{})
	serve(t, s, Slots{Served: *allSlots})
	s.Enter()
	s.Admit(Need{Slot: slot.Of("f"), Write: true})
	add(t, s, "f", items("%d", 0, 1))
	serve(t, s.k.NewSession(), Slots{Served: *allSlots, Frozen: *allSlots})
	if _, err := s.Add([]byte("f"), items("%d", 1, 2), make([]bool, 1), nil); err == nil || !s.Leave() {
		t.Errorf("the second add gave %v, or the request is void", err)
	}
}

func TestAFlushEndsAMergeWhileSlotsArrive(t *testing.T) {
	for _, staged := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			s, _, _ := largeMerge(t, Options{})
			var arriving slot.Set
			arriving.Add(slot.Of("elsewhere"), slot.Of("elsewhere"))
			serve(t, s, Slots{Served: *allSlots.Without(&arriving), Arriving: arriving})
			m, err := s.beginMerge([]byte("new"), [][]byte{[]byte("shard")}, false)
			must(t, err)
			if staged {
				description, err := s.Describe([]byte("shard"))
				must(t, err)
				must(t, s.stage(m, description))
			}
			must(t, s.k.NewSession().Flush(false))
			if left := len(s.k.databases[stagingDB].entries); left != 0 {
				t.Errorf("%d unfinished results are left", left)
			}
			err = s.mergeInSteps(m, false)
			if s.endMerge(m); !errors.Is(err, errInterrupted) || s.Len() != 0 {
				t.Errorf("staged %v: %v, and %d keys exist", staged, err, s.Len())
			}
			checkAccount(t, s)
		})
	}
}
