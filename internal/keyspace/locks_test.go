package keyspace

import (
	"maps"
	"testing"
)

// These tests hold the lock of a lookup, so they would hang if the other side wanted it exclusively.

func TestAFollowerAppliesAnAddBesideALookup(t *testing.T) {
	leader, log := start(t, Options{})
	follower, _ := start(t, Options{})
	add(t, leader, "f", items("first%d", 0, 1))
	for _, record := range log.records {
		must(t, follower.k.Apply(record))
	}

	add(t, leader, "f", items("more%d", 0, 5))
	follower.beginRead()
	must(t, follower.k.Apply(log.records[len(log.records)-1]))
	follower.endRead()
	if !maps.Equal(contents(leader.k), contents(follower.k)) {
		t.Error("the follower differs from the leader")
	}
}

func TestATransactionOfAddsIsAppliedAsOneStep(t *testing.T) {
	s, log := start(t, Options{})
	add(t, s, "f", items("first%d", 0, 1))
	s.Atomically(func() { add(t, s, "f", items("more%d", 0, 5)) })
	if isPlainAdd(log.records[len(log.records)-1]) {
		t.Error("a follower's lookup could see a part of the transaction")
	}
	if !maps.Equal(contents(s.k), contents(newStore().recover(t, log))) {
		t.Error("the log gives another state")
	}
}

func TestCountingKeysRunsBesideALookup(t *testing.T) {
	s, _ := start(t, Options{})
	add(t, s, "key0", items("item%d", 0, 1))
	add(t, s, "key2", items("item%d", 0, 1))
	s.beginRead()
	defer s.endRead()
	if n := s.k.NewSession().Existing(items("key%d", 0, 4)); n != 2 {
		t.Errorf("counted %d keys, want 2", n)
	}
}
