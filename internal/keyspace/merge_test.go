package keyspace

import (
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bloomd-io/bloomd/internal/filter/layer"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
)

var (
	large                = stack.Params{ErrorRate: 0.01, Capacity: 1_500_000}
	ownItems, shardItems = items("own %d", 0, 500), items("shard %d", 0, 500)
)

// largeMerge prepares the filters "all" and "shard". The merge that it returns calls during, with another session, after its second step.
func largeMerge(t *testing.T, options Options) (s *Session, log *memoryLog, run func(during func(other *Session)) error) {
	s, log = start(t, options)
	for _, key := range []string{"all", "shard"} {
		must(t, s.Reserve([]byte(key), large))
	}
	add(t, s, "all", ownItems)
	add(t, s, "shard", shardItems)
	synctest.Wait() // for the sweeper, which waits for the log too
	return s, log, func(during func(other *Session)) error {
		var steps sync.Mutex
		waits := 0
		log.onWait = func() {
			steps.Lock()
			waits++
			second := waits == 2
			if steps.Unlock(); second {
				during(s.k.NewSession())
			}
		}
		return s.Merge([]byte("all"), [][]byte{[]byte("shard")}, false)
	}
}

func checkAccount(t *testing.T, s *Session) {
	t.Helper()
	var sum int64
	for _, e := range s.k.databases[0].entries {
		sum += e.footprint()
	}
	if used := s.Stats().Memory; used != sum {
		t.Errorf("the filters take %d bytes, and %d are charged", sum, used)
	}
}

func TestALargeMergeHoldsUpOnlyAddsToItsDestination(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, log, run := largeMerge(t, Options{})
		expireAt := time.Now().Add(time.Hour).UnixMilli()
		var late sync.WaitGroup
		must(t, run(func(other *Session) {
			add(t, other, "new", ownItems)
			add(t, other, "shard", items("later %d", 0, 10))
			_, err := other.SetExpiry([]byte("all"), expireAt, nil)
			must(t, err)
			if !holds(t, other, "all", ownItems) || holds(t, other, "all", shardItems[:1]) || other.Len() != 3 {
				t.Error("a part of the merge shows")
			}
			late.Go(func() { add(t, other, "all", items("late %d", 0, 10)) })
			synctest.Wait()
		}))
		late.Wait()
		at, _ := s.Expiry([]byte("all"))
		if !holds(t, s, "all", ownItems) || !holds(t, s, "all", shardItems) || !holds(t, s, "all", items("late %d", 0, 10)) || at != expireAt {
			t.Errorf("the result lacks items, or expires at %d", at)
		}
		for _, record := range log.records {
			if len(record) > 16*layer.ChunkSize {
				t.Fatalf("a record has %d bytes", len(record))
			}
		}
		checkAccount(t, s)
	})
}

func TestALargeMergeMeetsOtherChanges(t *testing.T) {
	all, shard, tardy := []byte("all"), []byte("shard"), items("tardy %d", 0, 10)
	for name, c := range map[string]struct {
		during func(t *testing.T, other *Session)
		err    error
		held   [][][]byte
	}{
		"its source is deleted": {func(_ *testing.T, s *Session) { _, _ = s.Delete([][]byte{shard}) }, nil, [][][]byte{ownItems, shardItems}},
		"all is flushed":        {func(_ *testing.T, s *Session) { _ = s.Flush(false) }, ErrNotFound, nil},
		"its destination is replaced": {func(t *testing.T, s *Session) {
			must(t, s.Reserve([]byte("next"), large))
			add(t, s, "next", tardy)
			_, _ = s.Rename([]byte("next"), all, true)
		}, nil, [][][]byte{tardy, shardItems}},
		"its destination takes an add under another name": {func(t *testing.T, s *Session) {
			_, _ = s.Rename(all, []byte("aside"), true)
			add(t, s, "aside", tardy)
			_, _ = s.Rename([]byte("aside"), all, true)
		}, nil, [][][]byte{ownItems, tardy, shardItems}},
		"a transaction adds to its destination": {func(t *testing.T, s *Session) {
			s.Atomically(func() { add(t, s, "all", tardy) })
		}, nil, [][][]byte{ownItems, tardy, shardItems}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, log, run := largeMerge(t, Options{Stored: true})
				store := newStore()
				err := run(func(other *Session) {
					store.save(s.k, func() error { return nil })
					c.during(t, other)
				})
				if !errors.Is(err, c.err) {
					t.Fatal(err)
				}
				for _, list := range c.held {
					if !holds(t, s, "all", list) {
						t.Errorf("%s is denied", list[0])
					}
				}
				checkAccount(t, s)
				checkRecovery(t, s.k, store, log)
			})
		})
	}
}

func TestALargeMergeSurvivesACrashWholeOrNotAtAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, log, run := largeMerge(t, Options{})
		before := len(log.records)
		must(t, run(func(*Session) {}))
		for kept := before; kept <= len(log.records); kept++ {
			k := newStore().recover(t, &memoryLog{records: log.records[:kept]})
			k.Start(new(memoryLog))
			synctest.Wait()
			s := k.NewSession()
			for _, item := range shardItems {
				if holds(t, s, "all", [][]byte{item}) != (kept == len(log.records)) {
					t.Fatalf("with %d of %d records, %s is wrong", kept, len(log.records), item)
				}
			}
			checkAccount(t, s)
			k.Close()
		}
	})
}

func TestALargeMergeThatTheLogRefusesChangesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, log, run := largeMerge(t, Options{})
		full := errors.New("disk full")
		if err := run(func(*Session) { log.refusal = full }); !errors.Is(err, full) || holds(t, s, "all", shardItems[:1]) {
			t.Fatal(err)
		}
		s.k.lockAll()
		log.refusal = nil
		s.k.unlockAll()
		time.Sleep(2 * longestSleep)
		checkAccount(t, s)
	})
}

func TestADumpGoesOnThroughALargeMerge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _, run := largeMerge(t, Options{})
		chunks, err := scanDump(s, "all", sync.OnceFunc(func() { must(t, run(func(*Session) {})) }))
		must(t, err)
		if loadDump(t, s, "copy", chunks); !holds(t, s, "copy", ownItems) {
			t.Error("the copy denies an item")
		}
	})
}

func TestManyMergesAtOnceWaitForEachOthersMemory(t *testing.T) {
	const clients = 6
	// Room for the shards, two destinations and one result.
	s, log := start(t, Options{Stored: true, MaxMemory: (clients+3)*large.Footprint() + 10_000})
	keys := items("shard %d", 0, clients+2)
	for _, key := range keys {
		must(t, s.Reserve(key, large))
		add(t, s, string(key), items(string(key)+" %d", 0, 300))
	}
	var merging sync.WaitGroup
	for i, key := range keys[2:] {
		merging.Go(func() {
			session := s.k.NewSession()
			if err := session.Merge(keys[i%2], [][]byte{key}, false); err != nil {
				t.Error(err)
			}
			add(t, session, string(keys[rand.IntN(2)]), ownItems)
		})
	}
	merging.Wait()
	for i, key := range keys[2:] {
		if !holds(t, s, string(keys[i%2]), items(string(key)+" %d", 0, 300)) {
			t.Errorf("%s is missing", key)
		}
	}
	checkAccount(t, s)
	checkRecovery(t, s.k, newStore(), log)
}

func TestAddsToASourceDuringAMergeCannotBreakTheErrorRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := start(t, Options{})
		params := stack.Params{ErrorRate: 1e-30, Capacity: 100_000}
		for _, key := range []string{"all", "shard"} {
			must(t, s.Reserve([]byte(key), params))
		}
		add(t, s, "all", items("own %d", 0, 90_000))
		add(t, s, "shard", shardItems)
		m, err := s.beginMerge([]byte("all"), [][]byte{[]byte("shard")}, false)
		must(t, err)
		union, err := stack.PlanUnion(m.views, false)
		must(t, err)
		add(t, s.k.NewSession(), "shard", items("later %d", 0, 90_000))
		if err := s.build(m, union); !errors.Is(err, stack.ErrMerge) {
			t.Errorf("got %v", err)
		}
		s.endMerge(m)
		checkAccount(t, s)
	})
}

func TestAMergeThatWasPlannedBeforeAFlushBringsNothingBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _, _ := largeMerge(t, Options{})
		m, err := s.beginMerge([]byte("new"), [][]byte{[]byte("shard")}, false)
		must(t, err)
		must(t, s.k.NewSession().Flush(false))
		err = s.mergeInSteps(m, false)
		if s.endMerge(m); !errors.Is(err, errInterrupted) || s.Len() != 0 {
			t.Errorf("%v, and %d keys exist", err, s.Len())
		}
		checkAccount(t, s)
	})
}
