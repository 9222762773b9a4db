package keyspace

import (
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bloomd-io/bloomd/internal/filter/stack"
)

func TestAnAddThatChangesNothingWaitsForTheOneThatDid(t *testing.T) {
	first, log := start(t, Options{})
	add(t, first, "f", items("%d", 0, 1))
	second := first.k.NewSession()
	holds(t, second, "f", items("%d", 0, 1))
	if must(t, second.Commit()); log.waited != 0 {
		t.Error("a lookup waited for the log")
	}
	add(t, second, "f", items("%d", 0, 1))
	if must(t, second.Commit()); log.waited != 1 || log.Tail() != 1 {
		t.Errorf("waited for %d of %d records", log.waited, log.Tail())
	}
}

func TestALogThatRefusesLeavesEverythingAsItWas(t *testing.T) {
	s, log := start(t, Options{})
	add(t, s, "a", items("%d", 0, 50))
	s.k.Close()
	before := contents(s.k)
	log.refusal = errors.New("disk full")
	random := rand.New(rand.NewPCG(1, 0))
	for range 300 {
		act(s, random)
	}
	s.Select(0)
	if !maps.Equal(contents(s.k), before) || log.Tail() != 1 || !holds(t, s, "a", items("%d", 0, 50)) {
		t.Error("a refused write changed something")
	}
}

func TestATransactionIsOneRecord(t *testing.T) {
	s, log := start(t, Options{})
	s.Atomically(func() {
		add(t, s, "a", items("%d", 0, 50))
		add(t, s, "b", items("%d", 0, 50))
		must(t, s.Clear([]byte("a")))
	})
	if must(t, s.Commit()); log.Tail() != 1 || log.waited != 1 {
		t.Errorf("waited for %d of %d records", log.waited, log.Tail())
	}
}

func TestPastMaxMemoryNothingGrowsAndNothingIsLost(t *testing.T) {
	s, _ := start(t, Options{MaxMemory: 10_000})
	list := items("%d", 0, 10_000)
	n, err := s.Add([]byte("f"), list, make([]bool, len(list)), &strict)
	if !errors.Is(err, ErrMemory) || n < 100 || !holds(t, s, "f", list[:n]) || s.Stats().Memory > 10_000 {
		t.Errorf("%d items in %d bytes: %v", n, s.Stats().Memory, err)
	}
	if err := s.Reserve([]byte("g"), stack.Params{ErrorRate: 0.01, Capacity: 1e12}); !errors.Is(err, ErrMemory) {
		t.Errorf("reserving: %v", err)
	}
	if usage, _ := s.MemoryUsage([]byte("f")); usage != s.Stats().Memory {
		t.Errorf("the one key takes %d of %d bytes", usage, s.Stats().Memory)
	}
	s.k.SetMaxMemory(1)
	must(t, s.Clear([]byte("f")))
}

func TestTimeFreesMemoryUntouched(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := start(t, Options{})
		windowed := strict
		windowed.Window = time.Minute
		must(t, s.Reserve([]byte("window"), windowed))
		empty := s.Stats().Memory
		add(t, s, "window", items("%d", 0, 1000))
		for _, key := range items("%d", 0, 1000) {
			add(t, s, string(key), [][]byte{key})
			_, err := s.SetExpiry(key, time.Now().Add(time.Minute).UnixMilli(), nil)
			must(t, err)
		}
		time.Sleep(time.Minute - time.Millisecond)
		if synctest.Wait(); s.Len() != 1001 || !holds(t, s, "window", items("%d", 0, 1000)) {
			t.Fatalf("%d keys before their time", s.Len())
		}
		time.Sleep(31 * time.Second)
		if stats := s.Stats(); stats.Memory != empty || stats.Expired != 1000 || stats.Expiring[0] != 0 {
			t.Errorf("%+v, want %d bytes", stats, empty)
		}
	})
}

func TestAFollowerIgnoresItsClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := start(t, Options{})
		must(t, s.Reserve([]byte("f"), stack.Params{ErrorRate: 0.01, Capacity: 10, Window: time.Second}))
		add(t, s, "f", items("%d", 0, 1))
		_, err := s.SetExpiry([]byte("f"), time.Now().UnixMilli()+1000, nil)
		must(t, err)
		s.k.Follow(true)
		time.Sleep(time.Minute)
		if !holds(t, s, "f", items("%d", 0, 1)) {
			t.Error("the follower forgot")
		}
		if s.k.Follow(false); s.Exists([]byte("f")) {
			t.Error("the leader did not")
		}
	})
}

func TestScanMeetsEveryKeyThatStays(t *testing.T) {
	s, _ := start(t, Options{})
	random := rand.New(rand.NewPCG(1, 0))
	unseen := map[string]bool{}
	staying, passing := items("staying %d", 0, 300), items("passing %d", 0, 300)
	for i, key := range staying {
		add(t, s, string(passing[i]), nil)
		add(t, s, string(key), nil)
		unseen[string(key)] = true
	}
	for cursor := uint64(0); ; {
		if cursor = s.Scan(cursor, 3, func(key string) { delete(unseen, key) }); cursor == 0 {
			break
		}
		_, _ = s.Delete(passing[random.IntN(300):][:1])
		_, _ = s.Rename(passing[random.IntN(300)], staying[random.IntN(300)], true)
		add(t, s, string(passing[random.IntN(300)]), nil)
		must(t, s.Clear(staying[random.IntN(300)]))
	}
	if len(unseen) > 0 {
		t.Errorf("missed %v", unseen)
	}
}

type heard struct{ keys []string }

func (h *heard) Changed(key string, _ *Session) { h.keys = append(h.keys, key) }
func (h *heard) Flushed()                       { h.keys = append(h.keys, "flush") }

func TestAWriteThatCreatesAFilterIsAnnouncedOnce(t *testing.T) {
	s, _ := start(t, Options{})
	var all heard
	s.k.WatchPrefix("", &all)
	add(t, s, "added", items("%d", 0, 1))
	must(t, s.Merge([]byte("merged"), [][]byte{[]byte("added")}, false))
	if want := []string{"added", "merged"}; !slices.Equal(all.keys, want) {
		t.Errorf("heard %v, want %v", all.keys, want)
	}
}

func TestWatchersHearOfChangesOnly(t *testing.T) {
	s, _ := start(t, Options{})
	add(t, s, "f", items("%d", 0, 1))
	var once, always heard
	s.Watch([]byte("f"), &once)
	add(t, s, "g", nil)
	s.Watch([]byte("g"), &once)
	s.k.WatchPrefix("f", &always)
	add(t, s, "f", items("%d", 0, 1))
	add(t, s, "f", items("%d", 0, 2))
	add(t, s, "f", items("%d", 0, 3))
	must(t, s.Flush(false))
	s.k.Unwatch(&always)
	add(t, s, "f", items("%d", 0, 1))
	if !slices.Equal(once.keys, []string{"f", "flush"}) || !slices.Equal(always.keys, []string{"f", "f", "flush"}) || s.k.watchers.active.Load() {
		t.Errorf("heard %v and %v", once.keys, always.keys)
	}
}
