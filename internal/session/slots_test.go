package session_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bloomd-io/bloomd/internal/cluster"
	"github.com/bloomd-io/bloomd/internal/cluster/slot"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/testkit/inprocess"
)

func TestAFrozenSlotHoldsItsWritesUntilItThawsOrPatienceEnds(t *testing.T) {
	for _, here := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			s := connectThrough(t, &scriptedGroup{here: here})
			s.Engine.Options.Cluster = cluster.NewNode(cluster.Config{Keys: keyspace.New(keyspace.Options{}), ElectionTimeout: time.Second}) // only for its Patience
			setFrozen := func(frozen bool) {
				slots := new(keyspace.Slots)
				if slots.Served.Add(0, slot.Count-1); frozen {
					slots.Frozen.Add(slot.Of("f"), slot.Of("f"))
				}
				if err := s.Engine.Options.Keyspace.NewSession().SetShard(keyspace.Shard{Slots: slots}, nil); err != nil {
					t.Error(err)
				}
			}
			want := func(prefix string, wait time.Duration, lines ...string) {
				t.Helper()
				time.Sleep(time.Second)
				began := time.Now()
				if got := inprocess.Do(s, lines...); !strings.HasPrefix(got, prefix) || time.Since(began).Round(time.Second) != wait {
					t.Errorf("here %t: %q got %q after %v, want %q after %v", here, lines, got, time.Since(began), prefix, wait)
				}
			}
			setFrozen(true)
			want(":0 :1 ", 0, "BF.EXISTS f a", "BF.ADD other a")
			want("-CLUSTERDOWN the slot is moving", 5*time.Second, "BF.ADD f never")
			want("-CLUSTERDOWN the slot is moving", 5*time.Second, "FLUSHALL")
			want("-UNCERTAIN this command did not run", 5*time.Second, "BF.ADD f never", "BF.ADD f never", "BF.ADD other b")
			want("+OK +QUEUED -CLUSTERDOWN the slot is moving", 5*time.Second, "MULTI", "BF.ADD f never", "EXEC")
			const add = `EVAL "return redis.call('BF.ADD', ARGV[1], 's')" 0 `
			want(":1 +OK ", 0, add+"other", "CONFIG SET bf-error-rate 0.001")
			time.AfterFunc(3*time.Second, func() { setFrozen(false) })
			want(":1 ", 2*time.Second, add+"f")
			setFrozen(true)
			time.AfterFunc(3*time.Second, func() { setFrozen(false) })
			want("+OK +OK +QUEUED +QUEUED *2 :1 :0 :1 ", 2*time.Second, "WATCH f", "MULTI", "BF.ADD f a", "BF.EXISTS f never", "EXEC", "BF.EXISTS other a")
		})
	}
}
