package lease

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

const ms = time.Millisecond

// poll is a request that is answered at once.
func poll(f *Feed, r Request, now time.Duration) (reply Reply) {
	reply.Lease, _ = f.Sync(r, now)
	reply.Changes, _ = f.Read(r, now)
	return reply
}

func TestASlowMirrorDelaysWritersOnce(t *testing.T) {
	for name, c := range map[string]struct {
		gaps     []time.Duration
		confirms bool
	}{
		"always":                     {[]time.Duration{300 * ms}, true},
		"every other time":           {[]time.Duration{300 * ms, ms}, true},
		"prompt, but never confirms": {[]time.Duration{50 * ms}, false},
	} {
		f, now := NewFeed(&Standard, 0), time.Second
		position := f.Join("slow", Client{}, now)
		if poll(f, Request{"slow", position, 1000, true}, now).Lease == 0 {
			t.Fatal("a prompt mirror got no lease")
		}
		end := now + Standard.Hold + Standard.Prompt
		for i := range 20 {
			f.Append([]byte("change"))
			if wait := f.Wait(f.Head(), now, now); wait > 0 && now+wait > end {
				t.Fatalf("%s: a write at %v waits for %v", name, now, wait)
			}
			now += c.gaps[i%len(c.gaps)]
			if reply := poll(f, Request{"slow", position, 1000, true}, now); c.confirms {
				position += uint64(len(reply.Changes))
			}
		}
		var reply Reply
		for range 12 {
			now += 50 * ms
			reply = poll(f, Request{"slow", position, 1000, true}, now)
			position += uint64(len(reply.Changes))
		}
		if reply.Lease == 0 {
			t.Errorf("%s: it got no lease after it had been prompt for as long as one", name)
		}
	}
}

func TestAMirrorThatKeepsStallingSoonGetsNoLease(t *testing.T) {
	for _, period := range []time.Duration{750 * ms, 5 * time.Second} {
		f, now, lapses := NewFeed(&Standard, 0), time.Second, 0
		position := f.Join("sick", Client{}, now)
		work := func(span time.Duration) (leased bool) {
			for end := now + span; now < end; now += 10 * ms {
				reply := poll(f, Request{"sick", position, 1000, true}, now)
				position, leased = position+uint64(len(reply.Changes)), reply.Lease > 0
			}
			return leased
		}
		for range 50 {
			work(period)
			f.Append([]byte("change"))
			since := now
			now += 550 * ms
			for range 2 { // writers
				_, clients := f.Lapsed(f.Head(), since)
				lapses += len(clients)
			}
		}
		if lapses == 0 || lapses > 1+maxDoublings {
			t.Errorf("with a stall every %v, writers waited out %d leases", period, lapses)
		}
		if !work(Standard.Hold<<maxDoublings + Standard.Prompt) {
			t.Error("it gets no lease once it has recovered")
		}
	}
}

func TestARoundBeginsOnceEveryLeaseHasConfirmedTheLast(t *testing.T) {
	f := NewFeed(&Standard, 0)
	for _, token := range []string{"fast", "slow", "copying"} {
		poll(f, Request{token, f.Join(token, Client{}, 0), 100, token != "copying"}, 0)
	}
	f.Append([]byte("first"))
	if !f.Advance(0) || !f.Due(Request{Token: "fast"}) {
		t.Fatal("a lone write is held back")
	}
	next := Request{"fast", f.Head(), 100, true}
	f.Sync(next, 0)
	if f.Append([]byte("second")); f.Advance(0) || f.Due(next) {
		t.Error("a round begins while the last is under way")
	}
	if f.Sync(Request{"slow", next.Position, 100, true}, 0); !f.Advance(0) || !f.Due(next) {
		t.Error("no round follows the last confirmation")
	}
	next.Position = f.Head()
	f.Sync(next, Standard.Prompt)
	if f.Append([]byte("third")); !f.Advance(Standard.Hold) {
		t.Error("no round follows the end of a silent mirror's lease")
	}
}

func TestARoundWaitsBrieflyForTheWritersThatItExpects(t *testing.T) {
	f := NewFeed(&Standard, 0)
	for i := range 10 {
		f.Join(string(rune('a'+i)), Client{}, 0)
	}
	write := func(now time.Duration) (began bool) {
		f.Arrive()
		f.Append([]byte("change"))
		return f.Advance(now)
	}
	if !write(0) {
		t.Fatal("a lone writer is held back")
	}
	f.Waiting(8)
	f.Waiting(-8)
	writers := 1
	for ; !write(0); writers++ {
	}
	if writers != 8 {
		t.Errorf("after 8 writers had waited at once, a round had %d", writers)
	}
	if write(ms) || f.Gathering() != ms+gatherTime || !f.Advance(f.Gathering()) {
		t.Error("a round does not begin exactly when its wait is over")
	}
	f.Waiting(8)
	if !write(2 * ms) {
		t.Error("a round waits again after one has done so in vain")
	}
}

func TestAStreamGivesBackWhatIsConfirmed(t *testing.T) {
	f := NewFeed(&Standard, 0)
	f.Join("m", Client{}, 0)
	f.Append(make([]byte, 8*spareBytes))
	if f.Sync(Request{Token: "m", Position: f.Head() - 1}, 0); f.Memory() > spareBytes {
		t.Errorf("one byte keeps %d", f.Memory())
	}
	f.Sync(Request{Token: "m", Position: f.Head()}, 0)
	if f.Expire(0); f.Memory() != 0 {
		t.Errorf("an idle feed keeps %d bytes", f.Memory())
	}
}

func TestATimerSeesASuspendAndReadsItsClockRarely(t *testing.T) {
	var running, suspended time.Duration
	reads, timer := 0, Timer{Deadline: Standard.Lease}
	lasts := func() bool {
		return timer.Lasts(running, func() time.Duration { reads++; return running + suspended })
	}
	for ; lasts(); running += time.Microsecond {
	}
	if running != Standard.Lease || reads > int(Standard.Lease/suspendGap)+1 {
		t.Errorf("it ended at %v, after %d reads", running, reads)
	}
	timer.Deadline += Standard.Lease
	before := lasts()
	if running, suspended = running+suspendGap, time.Hour; !before || lasts() {
		t.Error("the lease does not end with the suspend")
	}
}

func TestOnlyTheMirrorThatIsTooFarBehindIsDropped(t *testing.T) {
	terms := Standard
	terms.Backlog = 100
	f := NewFeed(&terms, 0)
	f.Join("behind", Client{}, 0)
	f.Join("current", Client{}, 0)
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
		f.Join("m", Client{}, 0)
		for _, change := range sent {
			f.Append(change)
		}
		var got [][]byte
		for h.Position < f.Head() {
			reply := poll(f, Request{"m", h.Position, rapid.IntRange(1, 400).Draw(t, "limit"), true}, 0)
			err := h.Receive(0, reply, func(change []byte) error { got = append(got, bytes.Clone(change)); return nil })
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
		if h.Receive(0, Reply{Changes: first}, apply) == nil && h.Receive(0, Reply{Changes: second}, apply) == nil &&
			applied+len(h.partial) > len(first)+len(second) {
			t.Error("more was applied than received")
		}
	})
}
