package cluster

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/bloomd-io/bloomd/internal/cluster/slot"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/route"
)

// A follower is a host whose leader answers every request alike.
type follower struct{ leaders Reply }

func (follower) Lead(func(uint64) bool) bool { return false }

func (f follower) Call(string, time.Duration, *Request) (Reply, error) { return f.leaders, nil }

func (follower) Status() route.Status {
	return route.Status{Members: []route.Member{{Leader: true, Reachable: true, PeerAddr: "a:2", ClientAddr: "a:1"}}}
}

// Such is a node that is still fetching its first snapshot.
func TestAFollowerThatKnowsOfNoClusterShowsItsLeaders(t *testing.T) {
	shards := []Shard{{ID: "a"}, {ID: "b", Nodes: []Address{{Node: "unheard"}, {Client: "b:1"}}}}
	host := follower{Reply{Led: true, Self: "a", Revision: 9, Map: &Map{"a", shards, []Range{{0, 99, "a", 1}, {100, slot.Count - 1, "b", 2}}}}}
	n := NewNode(Config{Host: host, Keys: keyspace.New(keyspace.Options{}), ElectionTimeout: 10 * time.Millisecond})
	defer n.Close()
	views := n.View(true)
	if len(views) != 2 || views[0].Slots.String() != "0-99" || views[1].Slots.String() != "100-16383" || views[1].Members[0].ClientAddr != "b:1" {
		t.Errorf("it shows %+v", views)
	}
}

// A leaderless host has just started, in a group without a majority. Other shards answer it alike, after a delay.
type leaderless struct {
	follower
	delay time.Duration
}

func (l leaderless) Call(string, time.Duration, *Request) (Reply, error) {
	time.Sleep(l.delay)
	return l.leaders, nil
}

func (leaderless) Status() route.Status { return route.Status{Group: "a"} }

func TestANodeThatHasJustStartedRedirectsOnlyToAShardThatConfirmsIt(t *testing.T) {
	shards := []Shard{{ID: "a", Group: "a"}, {ID: "b", Group: "b", Nodes: []Address{{Peer: "b:2"}}}}
	stored := Map{"a", shards, []Range{{0, 99, "a", 1}, {100, slot.Count - 1, "b", 2}}}
	current := Map{"a", shards, []Range{{0, 99, "a", 1}, {100, 199, "a", 3}, {200, slot.Count - 1, "b", 2}}}
	for name, c := range map[string]struct {
		slot    int
		delay   time.Duration
		foreign bool
	}{
		"the slot has stayed":       {200, time.Millisecond, true},
		"the slot has moved here":   {100, time.Millisecond, false},
		"its owner does not answer": {200, time.Minute, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			host := leaderless{follower{Reply{Led: true, Self: "b", Revision: 9, Map: &current}}, c.delay}
			n := NewNode(Config{Host: host, Keys: keyspace.New(keyspace.Options{Stored: true}), ElectionTimeout: time.Second})
			defer n.Close()
			must(t, NewMachine(&n.store, keyspace.ExportStep).log(State{Self: "a", Map: stored}, nil))
			if got := n.Foreign(c.slot); got != c.foreign {
				t.Errorf("%s: Foreign is %v", name, got)
			}
		})
	}
}
