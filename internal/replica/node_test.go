package replica

import (
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/route"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// addition is work that only a leader does.
type addition struct {
	session *keyspace.Session
	err     error
}

func (a *addition) Run() {
	_, a.err = a.session.Add([]byte("f"), [][]byte{[]byte(newID())}, []bool{false}, keyspace.WithDefaults)
}

func (a *addition) Encode(route.Place) []byte { return nil }

func TestANodeStopsWhenItsLogCannotBeSynced(t *testing.T) {
	var failing atomic.Bool
	fs := errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileSyncData && strings.HasSuffix(op.Path, ".log") && failing.Swap(false) {
			return errorfs.ErrInjected
		}
		return nil
	}))
	address, keys := harness.Loopback(harness.Port(t)), keyspace.New(keyspace.Options{Stored: true, LogDefaults: true})
	n, err := Open(Config{
		Dir: t.TempDir(), Address: address, Peers: []string{address}, ClientAddr: address,
		ElectionTimeout: minElectionTimeout, Logger: slog.New(slog.DiscardHandler), fs: fs,
	}, keys)
	if err != nil {
		t.Fatal(err)
	}
	n.Start(nil)
	client, work := n.NewClient(), &addition{session: keys.NewSession()}
	add := func() error {
		if _, err := client.Do(route.Write, work); err != nil {
			return err
		} else if !client.Confirm() {
			return route.ErrUncertain
		}
		return work.err
	}
	harness.Eventually(t, add)

	failing.Store(true) // once: the next sync reports success, as Linux's does
	if add() == nil {
		t.Error("the add was acknowledged")
	}
	<-n.Done()
	if err := n.Close(true); err == nil || !strings.Contains(err.Error(), "writing the group's log") {
		t.Errorf("the node stopped with %v", err)
	}
}

func (*addition) Memory() int64 { return 0 }
