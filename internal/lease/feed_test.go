package lease

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

const ms = time.Millisecond

func TestASlowMirrorDelaysWritersOnce(t *testing.T) {
	for name, gaps := range map[string][]time.Duration{"always": {300 * ms}, "every other time": {300 * ms, ms}} {
		f, now := NewFeed(&Standard, 0), time.Second
		position := f.Join("slow", now)
		if reply, _ := f.Sync(Request{"slow", position, 100, true}, now); reply.Lease == 0 {
			t.Fatal("a prompt mirror got no lease")
		}
		end := now + Standard.Hold
		for i := range 20 {
			f.Append([]byte("change"))
			if release := f.Release(f.Head(), now); release > end {
				t.Fatalf("%s: a write at %v waits until %v", name, now, release)
			}
			now += gaps[i%len(gaps)]
			reply, _ := f.Sync(Request{"slow", position, 100, true}, now)
			position += uint64(len(reply.Changes))
		}
		var reply Reply
		for range 11 {
			now += 50 * ms
			reply, _ = f.Sync(Request{"slow", position, 100, true}, now)
		}
		if reply.Lease == 0 {
			t.Errorf("%s: it got no lease after it had been prompt for as long as one", name)
		}
	}
}

func TestOnlyTheMirrorThatIsTooFarBehindIsDropped(t *testing.T) {
	terms := Standard
	terms.Backlog = 100
	f := NewFeed(&terms, 0)
	f.Join("behind", 0)
	f.Join("current", 0)
	for range 20 {
		f.Append(make([]byte, 10))
		f.Sync(Request{Token: "current", Position: f.Head()}, 0)
	}
	if f.Follows("behind") || !f.Follows("current") || f.Backlog() != 0 {
		t.Errorf("behind %v, current %v, backlog %d", f.Follows("behind"), f.Follows("current"), f.Backlog())
	}
	if f.Expire(terms.Idle) || !f.Expire(terms.Idle+1) {
		t.Error("the key is not unused exactly after Idle")
	}
}

func TestChangesArriveWholeHoweverTheyAreCut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sent := rapid.SliceOf(rapid.SliceOfN(rapid.Byte(), 1, 300)).Draw(t, "changes")
		f, h := NewFeed(&Standard, 0), Holder{}
		f.Join("m", 0)
		for _, change := range sent {
			f.Append(change)
		}
		var got [][]byte
		for h.Position < f.Head() {
			reply, _ := f.Sync(Request{"m", h.Position, rapid.IntRange(1, 400).Draw(t, "limit"), true}, 0)
			err := h.Receive(Instant{}, reply, func(change []byte) error { got = append(got, bytes.Clone(change)); return nil })
			if err != nil || (reply.Lease > 0) != (len(got) == len(sent)) {
				t.Fatalf("a lease of %v with %d of %d changes: %v", reply.Lease, len(got), len(sent), err)
			}
		}
		if !slices.EqualFunc(got, sent, bytes.Equal) {
			t.Fatal("the changes differ")
		}
	})
}

func FuzzReceive(f *testing.F) {
	f.Add([]byte("\x01a\x03b"), []byte("cd\xff"))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		var h Holder
		applied := 0
		apply := func(change []byte) error { applied += len(change); return nil }
		if h.Receive(Instant{}, Reply{Changes: first}, apply) == nil && h.Receive(Instant{}, Reply{Changes: second}, apply) == nil &&
			applied+len(h.partial) > len(first)+len(second) {
			t.Error("more was applied than received")
		}
	})
}
