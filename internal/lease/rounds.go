package lease

import "time"

const (
	// gatherTime is the longest that a round waits for more writers. An idle runtime rounds it up to a millisecond.
	gatherTime = 500 * time.Microsecond
	// gatherBytes is the size from which a reply's bytes cost more than the reply.
	gatherBytes = 28 << 10
	// gatherPause is how many rounds begin at once after one has waited in vain, as for writers that come at their own times.
	gatherPause = 32
)

// rounds say when changes go out. A reply to each mirror for each write would cost the server more than the write.
//
// A round begins once every mirror with a lease has confirmed the last, since writers wait for the slowest anyway.
// With many mirrors and many writers it also waits for those, which mostly come straight back.
type rounds struct {
	end     uint64        // the head when the last began
	arrived int           // writers since then
	until   time.Duration // when the next stops waiting for more, or 0 if it is not waiting
	waiting int           // writers, for any round
	peak    int           // the most that have waited at once, since a round last waited in vain
	pause   int
}

// Arrive notes a batch's first write.
func (f *Feed) Arrive() { f.rounds.arrived++ }

// Waiting notes that a writer begins to wait for mirrors, with 1, or stops, with -1.
func (f *Feed) Waiting(change int) {
	r := &f.rounds
	r.waiting += change
	r.peak = max(r.peak, r.waiting)
}

// Advance begins the next round, if it is time for that, and reports whether it did.
func (f *Feed) Advance(now time.Duration) bool {
	r := &f.rounds
	if r.end == f.Head() || f.Confirmed(now) < r.end {
		r.until = 0
		return false
	}
	if r.pause > 0 {
		r.pause--
	} else if r.arrived < min(r.peak, len(f.mirrors)) && f.Head()-r.end < gatherBytes {
		if r.until == 0 {
			r.until = now + gatherTime
		}
		if now < r.until {
			return false
		}
		r.peak, r.pause = r.waiting, gatherPause
	}
	r.end, r.arrived, r.until = f.Head(), 0, 0
	return true
}

// Gathering returns when Advance has to be called again, or 0 if no round is waiting for writers.
func (f *Feed) Gathering() time.Duration { return f.rounds.until }

// Due reports whether a request that Sync has taken should be answered now.
func (f *Feed) Due(r Request) bool { return r.Position < f.rounds.end || !f.Follows(r.Token) }
