package keyspace

import (
	"testing"
	"time"

	"github.com/bloomd-io/bloomd/internal/lease"
)

func openMirror(t *testing.T, s *Session, key string) Mirror {
	t.Helper()
	m, err := s.OpenMirror([]byte(key), lease.Client{})
	must(t, err)
	return m
}

// wantInherited checks that writes to f, but not to another key, wait until a lease after since.
func wantInherited(t *testing.T, k *Keyspace, since time.Time) {
	t.Helper()
	s := k.NewSession()
	if add(t, s, "other", items("a%d", 0, 1)); len(s.mirrorWaits.positions) > 0 {
		t.Error("a key without mirrors waits")
	}
	add(t, s, "f", items("a%d", 0, 1))
	must(t, s.Commit())
	if s.AwaitMirrors(Forever); time.Since(since) < lease.Standard.Hold {
		t.Errorf("an add was acknowledged after %v", time.Since(since))
	}
}

func TestLeasesOutliveARestart(t *testing.T) {
	t.Parallel()
	for _, from := range []string{"the log", "a snapshot", "a snapshot without the filter"} {
		t.Run(from, func(t *testing.T) {
			t.Parallel()
			s, log := start(t, Options{Stored: true})
			add(t, s, "f", items("a%d", 0, 1))
			openMirror(t, s, "f")
			store := newStore()
			if from == "a snapshot without the filter" {
				must(t, s.Flush(true))
			}
			if from != "the log" {
				store.save(s.k, func() error { return nil })
			}
			k := New(Options{Stored: true})
			store.recoverInto(t, k, log)
			since := time.Now()
			k.Start(new(memoryLog))
			t.Cleanup(k.Close)
			wantInherited(t, k, since)
		})
	}
}

func TestLeasesOutliveALeader(t *testing.T) {
	t.Parallel()
	leader, log := start(t, Options{})
	follower, _ := start(t, Options{})
	follower.k.Follow(true)
	add(t, leader, "f", items("a%d", 0, 1))
	openMirror(t, leader, "f")
	for _, record := range log.records {
		must(t, follower.k.Apply(record))
	}
	since := time.Now()
	follower.k.Follow(false)
	wantInherited(t, follower.k, since)
}

func TestLeasesMoveWithTheirSlot(t *testing.T) {
	t.Parallel()
	for _, opened := range []string{"before the move", "during the move"} {
		t.Run(opened, func(t *testing.T) {
			t.Parallel()
			source, _ := start(t, Options{})
			target, _ := start(t, Options{})
			must(t, source.SetShard(Shard{Slots: &Slots{Served: *allSlots}}, nil))
			must(t, target.SetShard(Shard{Slots: new(Slots)}, nil))
			add(t, source, "f", items("a%d", 0, 1))
			var m Mirror
			if opened == "before the move" {
				m = openMirror(t, source, "f")
			}
			export := source.k.Export(allSlots, ExportStep)
			if opened == "during the move" {
				m = openMirror(t, source, "f")
			}
			stream, err := target.Import(allSlots, Load{})
			must(t, err)
			for p := (Portion{}); !p.Last; {
				p, err = export.Take()
				must(t, err)
				must(t, stream.Apply(p))
			}
			must(t, source.SetShard(Shard{Slots: new(Slots)}, nil))
			if poll := source.SyncMirror([]byte("f"), lease.Request{Token: m.Token, Position: m.Position}); poll != nil {
				t.Error("the source still feeds the mirror")
			}
			since := time.Now()
			must(t, target.SetShard(Shard{Slots: &Slots{Served: *allSlots}}, nil))
			wantInherited(t, target.k, since)
		})
	}
}

func TestAMirrorGetsNothingOfATransactionThatIsRolledBack(t *testing.T) {
	s, _ := start(t, Options{})
	add(t, s, "f", items("a%d", 0, 1))
	m := openMirror(t, s, "f")
	request := lease.Request{Token: m.Token, Position: m.Position, Limit: 1 << 20}
	poll := s.SyncMirror([]byte("f"), request)
	followed := make(chan bool)
	go func() { followed <- poll.Finish(time.Minute, func(lease.Reply) {}) }()
	_ = s.Transact(Claim{}, func() {
		add(t, s, "f", items("b%d", 0, 1000))
		time.Sleep(10 * time.Millisecond) // for the mirror to wake
		s.Abort(errAborted)
	})
	if <-followed {
		t.Error("the mirror got a reply")
	}
	if poll := s.SyncMirror([]byte("f"), request); poll != nil {
		t.Error("the mirror may go on from a position that was taken back")
	}
}

type fixedAccount int64

func (limit fixedAccount) Resize(bytes int64) bool { return bytes <= int64(limit) }

func TestChangesForMirrorsStayWithinTheirAccount(t *testing.T) {
	s, _ := start(t, Options{})
	s.k.ChargeMirrorsTo(fixedAccount(10_000))
	add(t, s, "f", items("a%d", 0, 1))
	m := openMirror(t, s, "f")
	for i := range 100 {
		if add(t, s, "f", items("b%d", 10*i, 10*i+10)); s.Stats().Mirrors.Memory > 10_000 {
			t.Fatalf("mirrors take %d bytes", s.Stats().Mirrors.Memory)
		}
	}
	if _, ok := s.ReadMirror([]byte("f"), m.Token, 0, 0, 8); ok {
		t.Error("a mirror that has missed changes is still followed")
	}
	if s.k.Reset(); s.k.mirrored.bytes != 0 || s.k.mirrored.names != 0 {
		t.Errorf("%d and %d bytes are left", s.k.mirrored.bytes, s.k.mirrored.names)
	}
}

func TestAStalledMirrorLeavesMemoryForOtherKeys(t *testing.T) {
	s, _ := start(t, Options{})
	s.k.ChargeMirrorsTo(fixedAccount(100_000))
	for _, key := range []string{"f", "other"} {
		add(t, s, key, items("a%d", 0, 1))
	}
	stalled := openMirror(t, s, "f")
	for i := 0; ; i += 10 {
		if _, ok := s.ReadMirror([]byte("f"), stalled.Token, 0, 0, 8); !ok {
			if i == 0 {
				t.Fatal("the stalled mirror is dropped before any change")
			}
			return
		}
		add(t, s, "f", items("b%d", i, i+10))
		m := openMirror(t, s, "other")
		add(t, s, "other", items("b%d", 50*i, 50*i+500))
		if _, ok := s.ReadMirror([]byte("other"), m.Token, 0, 0, 8); !ok {
			t.Fatalf("it is dropped while mirrors take %d bytes", s.Stats().Mirrors.Memory)
		}
		s.CloseMirror([]byte("other"), m.Token)
	}
}

func TestARepeatedLastChunkWaitsForMirrors(t *testing.T) {
	s, _ := start(t, Options{})
	add(t, s, "f", items("a%d", 0, 1))
	chunks, err := scanDump(s, "f", func() {})
	must(t, err)
	openMirror(t, s, "f")
	if loadDump(t, s, "f", chunks[len(chunks)-1:]); len(s.mirrorWaits.positions) != 1 {
		t.Error("it does not wait")
	}
}
