package keyspace

import (
	"errors"
	"maps"
	"math/rand/v2"
	"reflect"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/bloomd-io/bloomd/internal/filter/stack"
)

func TestATransactionThatFailsChangesNothing(t *testing.T) {
	failures := map[error]int{}
	rapid.Check(t, func(t *rapid.T) {
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		rapid.SyncTest(t, func(t *rapid.T) {
			s, log := start(t, Options{Stored: true})
			s.k.Close() // so that windows move inside transactions
			store := newStore()
			for range 20 {
				for range 5 {
					act(s, random)
				}
				time.Sleep(time.Duration(random.IntN(800)) * time.Millisecond)
				before, tail, db := contents(s.k), log.Tail(), s.DB()
				cause := []error{errAborted, ErrMemory, errNoSpace}[random.IntN(3)]
				if errors.Is(cause, ErrMemory) {
					s.k.SetMaxMemory(s.Stats().Memory + 1 + random.Int64N(2000))
				} else if errors.Is(cause, errNoSpace) {
					log.room = 1 + random.Int64N(20_000)
				}
				err := s.Transact(Claim{Bytes: random.Int64N(2000)}, func() {
					for range 12 {
						act(s, random)
					}
					if errors.Is(cause, errAborted) {
						s.Abort(cause)
					}
				})
				s.k.SetMaxMemory(0)
				if log.room = 0; err == nil {
					continue
				}
				if after := contents(s.k); !errors.Is(err, cause) || !maps.Equal(after, before) || log.Tail() != tail || s.DB() != db || log.claimed != 0 {
					t.Fatalf("after %v: totals %s, want %s; %d records", err, after[0], before[0], log.Tail()-tail)
				}
				if failures[cause]++; random.IntN(4) == 0 {
					store.save(s.k, func() error { return nil })
				}
			}
			checkRecovery(t, s.k, store, log)
		})
	})
	if len(failures) != 3 {
		t.Errorf("the failures were %v", failures)
	}
}

func TestARollbackRestoresLargeAndHalfLoadedFilters(t *testing.T) {
	s, log := start(t, Options{LogDefaults: true})
	for _, key := range []string{"f", "source"} {
		must(t, s.Reserve([]byte(key), stack.Params{ErrorRate: 1e-6, Capacity: 1_000_000}))
		add(t, s, key, items(key+"%d", 0, 50))
	}
	chunks, err := scanDump(s, "source", func() {})
	must(t, err)
	loadDump(t, s, "half", chunks[:2])
	before := contents(s.k)
	err = s.Transact(Claim{}, func() {
		add(t, s, "f", items("%d", 0, 20_000))
		must(t, s.Merge([]byte("f"), [][]byte{[]byte("source")}, false))
		add(t, s, "f", items("%d", 10_000, 30_000))
		loadDump(t, s, "half", chunks[2:])
		for _, key := range items("new %d", 0, 2*fewSaved) {
			add(t, s, string(key), [][]byte{key})
			add(t, s, "source", [][]byte{key})
		}
		must(t, s.SetDefaults(strict))
		must(t, s.Flush(true))
		s.Abort(errAborted)
	})
	if !errors.Is(err, errAborted) || !maps.Equal(contents(s.k), before) || s.k.Defaults() != stack.Defaults {
		t.Errorf("something has changed: %v", err)
	}
	if loadDump(t, s, "half", chunks[2:]); !holds(t, s, "half", items("source%d", 0, 50)) {
		t.Error("the load does not go on")
	}
	checkRecovery(t, s.k, newStore(), log)
}

func TestATransactionMayUseTheRoomOfWhatItDeletes(t *testing.T) {
	key, params := []byte("f"), stack.Params{ErrorRate: 0.01, Capacity: 20_000_000}
	s, _ := start(t, Options{})
	must(t, s.Reserve(key, params))
	used := s.Stats().Memory
	replace := func(list [][]byte) error {
		return s.Transact(Claim{}, func() {
			_, _ = s.Delete([][]byte{key})
			if s.k.Lend(1) {
				t.Error("a client may borrow the memory of a filter that a rollback needs")
			}
			_ = s.Reserve(key, params)
			_, _ = s.Add(key, list, make([]bool, len(list)), nil)
		})
	}
	s.k.SetMaxMemory(used)
	kept := items("kept %d", 0, 50)
	must(t, replace(kept))
	// Both filters would be in memory at once.
	if err := replace(items("%d", 0, 10_000)); !errors.Is(err, ErrMemory) || !holds(t, s, "f", kept) {
		t.Errorf("filling the new filter: %v", err)
	}
	s.k.SetMaxMemory(used - 1)
	if err := replace(nil); !errors.Is(err, ErrMemory) || !holds(t, s, "f", kept) || s.Stats().Memory != used {
		t.Errorf("past the limit: %v, with %d bytes for %d", err, s.Stats().Memory, used)
	}
}

func TestATransactionCannotClearMoreThanItCanKeep(t *testing.T) {
	s, _ := start(t, Options{})
	keys := items("f%d", 0, 100)
	for _, key := range keys {
		must(t, s.Reserve(key, stack.Params{ErrorRate: 0.01, Capacity: 100_000}))
		add(t, s, string(key), keys)
	}
	s.k.SetMaxMemory(s.Stats().Memory)
	clearAll := func(keys [][]byte) error {
		return s.Transact(Claim{}, func() {
			for _, key := range keys {
				_ = s.Clear(key)
			}
		})
	}
	// Each filter would be in memory twice.
	if err := clearAll(keys); !errors.Is(err, ErrMemory) || !holds(t, s, "f0", keys) {
		t.Errorf("clearing all: %v", err)
	}
	if err := clearAll(keys[:10]); err != nil || holds(t, s, "f0", keys) {
		t.Errorf("clearing some: %v", err)
	}
}

func TestADumpDoesNotGetLayersThatWereRolledBack(t *testing.T) {
	eachLayout(t, func(t *testing.T, s *Session) {
		before, err := scanDump(s, "f", func() {})
		must(t, err)
		_ = s.Transact(Claim{}, func() {
			add(t, s, "f", items("%d", 500, 5000))
			_, _, err = s.ScanDump([]byte("f"), 0)
			s.Abort(errAborted)
		})
		must(t, err)
		if after, err := scanDump(s, "f", func() {}); err != nil || !reflect.DeepEqual(after, before) {
			t.Errorf("%d chunks for %d: %v", len(after), len(before), err)
		}
	})
}

func TestALargeMergeDoesNotCountAddsThatAreRolledBack(t *testing.T) {
	s, log := start(t, Options{})
	s.k.Close() // the sweeper waits for the log too
	must(t, s.Reserve([]byte("shard"), large))
	add(t, s, "shard", shardItems)
	var transactions sync.WaitGroup
	log.onWait = func() { // between two steps
		other, added := s.k.NewSession(), make(chan struct{})
		transactions.Go(func() {
			_ = other.Transact(Claim{}, func() {
				add(t, other, "shard", ownItems)
				close(added)
				time.Sleep(10 * time.Millisecond) // while the merge goes on
				other.Abort(errAborted)
			})
		})
		<-added
	}
	must(t, s.Merge([]byte("all"), [][]byte{[]byte("shard")}, false))
	transactions.Wait()
	if count, err := s.Count([]byte("all")); err != nil || count != uint64(len(shardItems)) {
		t.Errorf("the result counts %d items: %v", count, err)
	}
}

func TestTheNextTransactionWaitsForWhatTheLastDidNotClaim(t *testing.T) {
	s, log := shard(t)
	must(t, s.Transact(Claim{Bytes: 100}, func() { must(t, s.Merge([]byte("union"), [][]byte{[]byte("shard")}, false)) }))
	size := int64(len(log.records[len(log.records)-1]))
	for _, waits := range []bool{true, false} {
		must(t, s.Transact(Claim{Bytes: 100}, func() {
			if log.claimed >= size != waits {
				t.Errorf("%d bytes are claimed after a record of %d", log.claimed, size)
			}
		}))
	}
}
