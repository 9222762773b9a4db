package keyspace

import (
	"errors"
	"reflect"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bloomd-io/bloomd/internal/filter/layer"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
)

var shardOverAll = Copy{Source: []byte("shard"), Destination: []byte("all"), Replace: true}

// duringCopy copies "shard" over "all", and calls during, with another session, after the first step.
func duringCopy(s *Session, log *memoryLog, during func(other *Session)) error {
	synctest.Wait() // for the sweeper, which waits for the log too
	first := make(chan struct{}, 1)
	first <- struct{}{}
	log.onWait = func() {
		select {
		case <-first:
			during(s.k.NewSession())
		default:
		}
	}
	return s.Copy(shardOverAll)
}

func describe(t *testing.T, s *Session, key string) stack.Description {
	t.Helper()
	description, err := s.Describe([]byte(key))
	must(t, err)
	return description
}

func TestACopyEqualsItsSource(t *testing.T) {
	for name, params := range map[string]stack.Params{
		"small": strict, "large": large, "deep": {ErrorRate: 1e-30, Capacity: 1, Expansion: 1},
		"imported":     {ErrorRate: 0.01, Capacity: 1_500_001, Expansion: 2, Layout: layer.RedisBloom},
		"large window": {ErrorRate: 0.01, Capacity: 1_000_000, Expansion: 2, Window: time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			s, log := start(t, Options{Stored: true})
			must(t, s.Reserve([]byte("shard"), params))
			add(t, s, "shard", shardItems)
			expireAt := time.Now().Add(time.Hour).UnixMilli()
			_, err := s.SetExpiry([]byte("shard"), expireAt, nil)
			must(t, err)
			source := describe(t, s, "shard")
			must(t, s.Copy(Copy{Source: []byte("shard"), Destination: []byte("copy"), DB: 1}))
			must(t, s.Transact(Claim{}, func() { must(t, s.Copy(Copy{Source: []byte("shard"), Destination: []byte("copy"), DB: 2})) }))
			must(t, s.Flush(false))
			for db := 1; db <= 2; db++ {
				s.Select(db)
				if at, _ := s.Expiry([]byte("copy")); at != expireAt || !holds(t, s, "copy", shardItems) || !reflect.DeepEqual(describe(t, s, "copy"), source) {
					t.Errorf("the copy in database %d differs", db)
				}
			}
			checkRecovery(t, s.k, newStore(), log)
		})
	}
}

func TestALargeCopyHoldsUpOnlyAddsToItsDestination(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, log, _ := largeMerge(t, Options{})
		var late sync.WaitGroup
		must(t, duringCopy(s, log, func(other *Session) {
			add(t, other, "new", ownItems)
			add(t, other, "shard", items("later %d", 0, 10_000))
			if !holds(t, other, "all", ownItems) || holds(t, other, "all", shardItems[:1]) || other.Len() != 3 {
				t.Error("a part of the copy shows")
			}
			late.Go(func() { add(t, other, "all", items("late %d", 0, 10)) })
			synctest.Wait()
		}))
		late.Wait()
		if !holds(t, s, "all", shardItems) || !holds(t, s, "all", items("late %d", 0, 10)) || holds(t, s, "all", ownItems[:1]) {
			t.Error("the copy has the wrong items")
		}
		// It has most bits of the later adds, so it must count them.
		if got, want := describe(t, s, "all").Count(), describe(t, s, "shard").Count()+10; got != want {
			t.Errorf("the copy counts %d items, want %d", got, want)
		}
		checkAccount(t, s)
	})
}

func TestALargeCopyIsWholeWhateverHappensMeanwhile(t *testing.T) {
	shard := []byte("shard")
	for name, c := range map[string]struct {
		during func(*Session, *memoryLog)
		err    error
		held   [][]byte
	}{
		"the source is deleted": {func(s *Session, _ *memoryLog) { _, _ = s.Delete([][]byte{shard}) }, nil, shardItems},
		"the source is cleared": {func(s *Session, _ *memoryLog) { _ = s.Clear(shard) }, nil, shardItems},
		"its deletion is rolled back": {func(s *Session, _ *memoryLog) {
			_ = s.Transact(Claim{}, func() { _, _ = s.Delete([][]byte{shard}); s.Abort(errAborted) })
		}, nil, shardItems},
		"all is flushed": {func(s *Session, _ *memoryLog) { _ = s.Flush(true) }, ErrNotFound, nil},
		"the disk fills": {func(_ *Session, log *memoryLog) { log.refusal = errNoSpace }, errNoSpace, ownItems},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, log, _ := largeMerge(t, Options{Stored: true})
				store := newStore()
				err := duringCopy(s, log, func(other *Session) {
					store.save(s.k, func() error { return nil })
					c.during(other, log)
				})
				if !errors.Is(err, c.err) || !holds(t, s, "all", c.held) {
					t.Errorf("%v, or an item is denied", err)
				}
				s.k.lockAll()
				log.refusal = nil
				s.k.unlockAll()
				time.Sleep(2 * longestSleep)
				checkAccount(t, s)
				checkRecovery(t, s.k, store, log)
			})
		})
	}
}

func TestAWindowMayMoveWhileItIsCopied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, log := start(t, Options{Stored: true})
		must(t, s.Reserve([]byte("shard"), stack.Params{ErrorRate: 0.01, Capacity: 1_000_000, Window: time.Minute}))
		add(t, s, "shard", ownItems)
		time.Sleep(55 * time.Second)
		add(t, s, "shard", shardItems)
		synctest.Wait()
		retired := time.Now().Add(40 * time.Second)
		log.onWait = func() { // after the first step
			time.Sleep(time.Until(retired))
			s.k.Sweep()
		}
		must(t, s.Copy(shardOverAll))
		if !holds(t, s, "all", shardItems) || holds(t, s, "all", ownItems[:1]) || len(describe(t, s, "all").Layers) != 1 {
			t.Errorf("the copy does not have just the later generation: %+v", describe(t, s, "all").Layers)
		}
		time.Sleep(time.Minute)
		if count := describe(t, s, "all").Count(); count != 0 {
			t.Errorf("the copy still has %d items", count)
		}
		checkAccount(t, s)
		checkRecovery(t, s.k, newStore(), log)
	})
}

func TestALargeCopySurvivesACrashWholeOrNotAtAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, log, _ := largeMerge(t, Options{})
		before := len(log.records)
		must(t, s.Copy(shardOverAll))
		for kept := before; kept <= len(log.records); kept++ {
			k := newStore().recover(t, &memoryLog{records: log.records[:kept]})
			k.Start(new(memoryLog))
			synctest.Wait()
			s, whole := k.NewSession(), kept == len(log.records)
			if holds(t, s, "all", shardItems) != whole || holds(t, s, "all", ownItems) == whole {
				t.Errorf("with %d of %d records, the destination is wrong", kept, len(log.records))
			}
			checkAccount(t, s)
			k.Close()
		}
	})
}

func TestAHalfLoadedFilterCanBeReplacedButNotCopied(t *testing.T) {
	s, _ := start(t, Options{})
	add(t, s, "shard", shardItems)
	chunks, err := scanDump(s, "shard", func() {})
	must(t, err)
	loadDump(t, s, "all", chunks[:1])
	if err := s.Copy(Copy{Source: []byte("all"), Destination: []byte("copy")}); !errors.Is(err, ErrLoading) {
		t.Errorf("got %v", err)
	}
	if must(t, s.Copy(shardOverAll)); !holds(t, s, "all", shardItems) {
		t.Error("an item is denied")
	}
}
