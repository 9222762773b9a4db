package keyspace

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/bloomd-io/bloomd/internal/filter/layer"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
)

// act runs one random command. Refusals are part of the workload.
func act(s *Session, random *rand.Rand) {
	key := func() []byte { return []byte{'a' + byte(random.IntN(4))} }
	params := []stack.Params{
		strict,
		{ErrorRate: 0.01, Capacity: 60_000},
		{ErrorRate: 0.01, Capacity: 20},
		{ErrorRate: 0.01, Capacity: 20, Expansion: 2, Window: time.Second},
		{ErrorRate: 0.01, Capacity: 20, Expansion: 2, Layout: layer.RedisBloom},
	}[random.IntN(5)]
	switch random.IntN(20) {
	case 0:
		_ = s.Reserve(key(), params)
	case 1:
		_, _ = s.Delete([][]byte{key(), key()})
	case 2:
		_, _ = s.Rename(key(), key(), random.IntN(2) == 0)
	case 3:
		_, _ = s.SetExpiry(key(), int64(random.IntN(2))*(time.Now().UnixMilli()+random.Int64N(2000)), nil)
	case 4:
		_ = s.Clear(key())
	case 5, 6:
		_ = s.Merge(key(), [][]byte{key(), key()}[random.IntN(2):], random.IntN(2) == 0)
	case 7:
		if random.IntN(5) == 0 {
			_ = s.Flush(random.IntN(2) == 0)
		}
	case 8:
		s.Select(random.IntN(2))
	case 9:
		chunks, _ := scanDump(s, string(key()), func() {})
		to := key()
		for _, c := range chunks[:max(len(chunks)-random.IntN(2), 0)] {
			_ = s.LoadChunk(to, c.iterator, c.data)
		}
	case 10:
		if !s.atomic {
			_ = s.Transact(Claim{}, func() {
				for range 4 {
					act(s, random)
				}
				if random.IntN(2) == 0 {
					s.Abort(errAborted)
				}
			})
		}
	case 11:
		if c := (Copy{key(), key(), random.IntN(2), random.IntN(2) == 0}); c.DB != s.DB() || c.Source[0] != c.Destination[0] {
			_ = s.Copy(c)
		}
	default:
		from := random.IntN(300)
		list := items("%d", from, from+1+random.IntN(100)>>random.IntN(8))
		_, _ = s.Add(key(), list, make([]bool, len(list)), &params)
	}
}

func checkRecovery(t rapid.TB, k *Keyspace, store *memoryStore, log *memoryLog) {
	t.Helper()
	want := contents(k)
	for name, from := range map[string]*memoryStore{"the snapshot": store, "the whole log": newStore()} {
		if got := contents(from.recover(t, log)); !maps.Equal(got, want) {
			t.Fatalf("recovery from %s differs: totals %s, want %s", name, got[0], want[0])
		}
	}
}

func TestRecoveryIsExactWhateverHappensDuringSnapshots(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		rapid.SyncTest(t, func(t *rapid.T) {
			s, log := start(t, Options{Stored: true})
			store := newStore()
			work := func() error {
				for range random.IntN(4) {
					act(s, random)
				}
				time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
				synctest.Wait()
				if random.IntN(30) == 0 {
					return errors.New("disk full")
				}
				return nil
			}
			for range 8 {
				store.save(s.k, work)
				checkRecovery(t, s.k, store, log)
			}
			must(t, s.Flush(true))
			store.save(s.k, func() error { return nil })
			if used := s.Stats().Memory; used != 0 || len(store.filters)+len(store.chunks) != 0 {
				t.Fatalf("after a flush: %d bytes, %d stored filters, %d chunks", used, len(store.filters), len(store.chunks))
			}
		})
	})
}

func TestRecoveryIsExactAfterConcurrentWork(t *testing.T) {
	s, log := start(t, Options{Stored: true})
	store := newStore()
	var clients sync.WaitGroup
	for client := range uint64(4) {
		clients.Go(func() {
			session, random := s.k.NewSession(), rand.New(rand.NewPCG(client, 0))
			for range 1000 {
				act(session, random)
				_ = session.Contains([]byte("a"), items("%d", 0, 5), make([]bool, 5))
				_, _, _ = session.Measure([]byte("b"))
			}
		})
	}
	clients.Go(func() {
		for range 300 {
			store.save(s.k, func() error { return nil })
			time.Sleep(100 * time.Microsecond)
		}
	})
	clients.Wait()
	s.k.Close()
	checkRecovery(t, s.k, store, log)
}

func TestASnapshotHoldsOnlyWhatChanged(t *testing.T) {
	s, _ := start(t, Options{Stored: true})
	must(t, s.Reserve([]byte("large"), stack.Params{ErrorRate: 0.01, Capacity: 10_000_000}))
	add(t, s, "large", items("%d", 0, 10_000))
	add(t, s, "small", items("%d", 0, 100))
	newStore().save(s.k, func() error { return nil })

	add(t, s, "large", items("new %d", 0, 1))
	store := newStore()
	store.save(s.k, func() error { return nil })
	if len(store.filters) != 1 || len(store.chunks) != 1 {
		t.Errorf("one add stored %d filters and %d chunks", len(store.filters), len(store.chunks))
	}
}

func TestResetFailsTheSnapshotUnderWay(t *testing.T) {
	s, _ := start(t, Options{Stored: true})
	add(t, s, "f", items("%d", 0, 100))
	store := newStore()
	store.save(s.k, func() error { s.k.Reset(); return nil })
	if store.position != 0 || s.Len() != 0 {
		t.Errorf("a snapshot at %d was kept, and there are %d keys", store.position, s.Len())
	}
}

func TestDefaultsAreStoredOnlyIfAsked(t *testing.T) {
	for _, logged := range []bool{false, true} {
		s, log := start(t, Options{Stored: true, LogDefaults: logged})
		must(t, s.SetDefaults(strict))
		replayed, restored := New(Options{LogDefaults: logged}), New(Options{LogDefaults: logged})
		for _, record := range log.records {
			must(t, replayed.Apply(record))
		}
		_, err := restored.Restore(s.k.Snapshot().Header)
		must(t, err)
		if got := fmt.Sprint(s.k.Defaults() == strict, replayed.Defaults() == strict, restored.Defaults() == strict); got != fmt.Sprint(true, logged, logged) {
			t.Errorf("logged %v: set, replayed, restored = %s", logged, got)
		}
	}
}

func FuzzApply(f *testing.F) {
	s, log := start(f, Options{})
	random := rand.New(rand.NewPCG(1, 0))
	for range 80 {
		act(s, random)
	}
	s.k.Close()
	for i, record := range log.records {
		f.Add(uint8(i), record)
	}
	f.Fuzz(func(t *testing.T, after uint8, record []byte) {
		k := newStore().recover(t, &memoryLog{records: log.records[:int(after)%len(log.records)]})
		_ = k.Apply(record)
		if k.Reset(); k.Stats().Memory != 0 {
			t.Errorf("%d bytes are still charged", k.Stats().Memory)
		}
	})
}
