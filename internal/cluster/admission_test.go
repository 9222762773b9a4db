package cluster

import (
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bloomd-io/bloomd/internal/cluster/slot"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/route"
)

// An isolatedHost is a follower of group a, whose calls all fail.
type isolatedHost struct {
	*Node
	loading atomic.Bool
	onCall  func(*Request)
	// onStatus, unless nil, is called before the status is read.
	onStatus func()
}

func newIsolatedHost(t *testing.T) *isolatedHost {
	h, keys := &isolatedHost{onCall: func(*Request) {}}, keyspace.New(keyspace.Options{Stored: true})
	h.Node = NewNode(Config{Host: h, Keys: keys, Dir: t.TempDir(), ElectionTimeout: time.Second, Logger: slog.New(slog.DiscardHandler)})
	t.Cleanup(h.Close)
	return h
}

func (*isolatedHost) Lead(func(uint64) bool) bool { return false }

func (h *isolatedHost) Call(_ string, _ time.Duration, request *Request) (Reply, error) {
	h.onCall(request)
	return Reply{}, errors.New("no answer")
}

func (h *isolatedHost) Status() route.Status {
	if h.onStatus != nil {
		h.onStatus()
	}
	loading := h.loading.Load()
	return route.Status{Group: "a", Serving: !loading, Self: route.Member{Loading: loading}, Members: []route.Member{{Leader: true, PeerAddr: "a:2"}}}
}

// beginLoad empties the keyspace, as a snapshot from the leader does.
func (h *isolatedHost) beginLoad() {
	h.loading.Store(true)
	h.Keys.Reset()
}

// endLoad gives the keyspace the state of one of two shards.
func (h *isolatedHost) endLoad(t *testing.T, barred ID) {
	shards := []Shard{{ID: "a", Group: "a"}, {ID: "b", Group: "b"}}
	s := State{Self: "a", Barred: barred, Map: Map{"a", shards, []Range{{0, 99, "a", 1}, {100, slot.Count - 1, "b", 2}}}}
	must(t, NewMachine(&h.store, keyspace.ExportStep).log(s, nil))
	h.loading.Store(false)
}

func TestABarredGroupRefusesAsSoonAsItsKeyspaceHasBeenReloaded(t *testing.T) {
	for _, shard := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			h := newIsolatedHost(t)
			h.Shard = shard
			must(t, stamp{group: "a"}.write(h.Dir))
			h.endLoad(t, "")
			h.Start()
			time.Sleep(time.Minute)
			synctest.Wait()
			must(t, h.Admit())

			h.beginLoad()
			must(t, h.Refusal())
			h.endLoad(t, "a")
			if err := h.Admit(); !errors.Is(err, errBarred) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestACopyIsNotVettedWhileAReloadHasEmptiedItsKeyspace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newIsolatedHost(t)
		var due atomic.Bool
		h.onCall = func(request *Request) {
			if request.Op == opVouch && due.Swap(false) {
				h.beginLoad()
			}
		}
		h.endLoad(t, "")
		h.Start()
		time.Sleep(time.Minute)
		due.Store(true)
		time.Sleep(time.Minute)
		synctest.Wait()
		if !h.loading.Load() {
			t.Fatal("the node did not call its leader")
		}
		h.endLoad(t, "")
		if _, stamped := readStamp(h.Dir); stamped || !errors.Is(h.Admit(), errUnvetted) {
			t.Errorf("stamped is %v, and Admit returns %v", stamped, h.Admit())
		}
	})
}

func TestACopyIsNotVettedByAReloadThatEndsDuringItsReview(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newIsolatedHost(t)
		h.endLoad(t, "")
		h.beginAdmission()
		time.Sleep(time.Minute)
		h.beginLoad()
		h.onStatus = func() {
			h.onStatus = nil
			h.endLoad(t, "")
		}
		if err := h.review(true); err == nil || h.vetted() {
			t.Errorf("the review gave %v, and vetted is %v", err, h.vetted())
		}
	})
}
