package keyspace

import (
	"cmp"
	"context"
	"sync"

	"github.com/tidwall/btree"

	"github.com/bloomd-io/bloomd/internal/notify"
)

type timer struct {
	at    int64
	entry *entry
}

type schedule = *btree.BTreeG[timer]

// timers say when keys expire, by the wall clock, and when windows move, by the keyspace's.
// Lookups check both times themselves, so they need not wait for the sweeper, which logs the change and frees the memory.
type timers struct {
	mu                sync.Mutex
	expiries, windows schedule // guarded by mu

	sweeper sync.WaitGroup
	wakeup  notify.Wakeup
	stopped <-chan struct{}
	stop    context.CancelFunc
}

func (t *timers) init() {
	earlier := func(a, b timer) bool { return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.entry.id, b.entry.id)) < 0 }
	t.expiries = btree.NewBTreeGOptions(earlier, btree.Options{NoLocks: true})
	t.windows = btree.NewBTreeGOptions(earlier, btree.Options{NoLocks: true})
	running, stop := context.WithCancel(context.Background())
	t.wakeup, t.stopped, t.stop = notify.NewWakeup(), running.Done(), stop
}

// move changes an entry's time in a schedule. 0 is no time.
func (t *timers) move(in schedule, e *entry, from, to int64) {
	if from == to {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if from != 0 {
		in.Delete(timer{from, e})
	}
	if to != 0 {
		in.Set(timer{to, e})
		if first, _ := in.Min(); first.entry == e {
			t.wakeup.Wake()
		}
	}
}

// due returns at most so many of the entries whose time has come.
func (t *timers) due(in schedule, now int64, most int) (entries []*entry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	in.Scan(func(next timer) bool {
		if next.at > now || len(entries) == most {
			return false
		}
		entries = append(entries, next.entry)
		return true
	})
	return entries
}
