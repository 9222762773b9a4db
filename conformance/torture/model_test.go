package torture

import (
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"strings"
	"time"
)

// An owner has so few keys and items that it can ask for all of them, and at exactRate no answer is a false positive.
const (
	keyCount  = 6
	farKey    = keyCount - 1 // it is in farDB, and the others are in the owner's database
	farDB     = 7
	itemCount = 64
	exactRate = "1e-30"
)

// A span has two Unix times in milliseconds, between which something happened or will happen.
type span struct{ from, to int64 }

// never is later than any time, and leaves room to add to it.
const never = 1 << 60

func now() int64 { return time.Now().UnixMilli() }

// A shape is a filter's parameters. Its window is in milliseconds.
type shape struct{ capacity, expansion, window int64 }

var defaultShape = shape{capacity: 8, expansion: 2}

// A filter is what a key holds. The zero value is a missing key.
type filter struct {
	shape
	exists    bool
	items     uint64 // a bit for each
	estimated bool   // a merge has made its count an estimate
	expiry    span   // zero for none
	keptUntil [itemCount]int64
}

func (f *filter) count() int64 { return int64(bits.OnesCount64(f.items)) }

func (f *filter) mayHold(item int) bool { return f.items>>item&1 != 0 }

// mustHold differs from mayHold only for an item that a window is free to forget.
func (f *filter) mustHold(item int, at int64) bool {
	return f.mayHold(item) && (f.window == 0 || at < f.keptUntil[item])
}

func (f filter) String() string {
	if !f.exists {
		return "missing"
	}
	var items []string
	for item := range itemCount {
		if f.mayHold(item) && f.window > 0 {
			items = append(items, fmt.Sprint(item, "<", f.keptUntil[item]))
		} else if f.mayHold(item) {
			items = append(items, fmt.Sprint(item))
		}
	}
	return fmt.Sprintf("%+v, merged %t, expiry %v, items %v", f.shape, f.estimated, f.expiry, items)
}

// A state is one that an owner's keys may be in.
type state struct {
	filters [keyCount]filter
	applied uint8 // a bit for each uncertain write that has taken effect
}

// A moment says when and how an op ran.
type moment struct {
	span
	atomic bool // in a transaction or a script
	// onFollower says that it may have run on a follower, which keeps an expired key until the leader's deletion arrives.
	onFollower bool
	// disksFull says that a leader may have been unable to log the deletion of a key that it showed as expired.
	disksFull bool
}

// An uncertain write got no reply, or UNCERTAIN. It takes effect once at any later time, whole if it is atomic, or never.
type uncertain struct {
	ops []op
	at  moment
}

// A model is every state that the replies so far allow. Its owner is the only writer, and sends one request at a time.
type model struct {
	states    []state
	uncertain []uncertain
}

func newModel() *model { return &model{states: []state{{}}} }

// addUncertain records a write whose outcome is not known.
func (m *model) addUncertain(ops []op, at moment) {
	at.to = never
	m.uncertain = append(m.uncertain, uncertain{ops, at})
}

// observe keeps the states in which ops give these answers. If there is none it fails, and changes nothing.
func (m *model) observe(ops []op, answers []answer, at moment) error {
	states, err := m.after(ops, answers, at)
	if err == nil {
		m.states = states
	}
	return err
}

// after returns the states that observe would leave.
func (m *model) after(ops []op, answers []answer, at moment) ([]state, error) {
	initial := m.reachable(at.span)
	states, err := replay(initial, ops, answers, at)
	if err == nil && at.disksFull {
		states = keepExpired(initial, states, at.to, func(s state) bool {
			if !(request{ops: ops}).writes() {
				return true // lookups may have seen the key expire between them
			}
			_, err := replay([]state{s}, ops, answers, at)
			return err == nil
		})
	}
	return states, err
}

// replay returns the states that ops lead to with these answers.
func replay(states []state, ops []op, answers []answer, at moment) ([]state, error) {
	for i, o := range ops {
		before := states
		if states = step(before, o, answers[i], at); len(states) == 0 {
			return nil, fmt.Errorf("between %d and %d, %s was answered with %s, which none of these %d states allows:\n%s",
				at.from, at.to, brief(o.words), answers[i], len(before), describeStates(before))
		}
	}
	return states, nil
}

// keepExpired adds the states in which followers still have the keys that were due by some time.
// It leaves out a key without which the answers do not fit, since the request itself may have deleted that.
func keepExpired(before, after []state, by int64, fits func(state) bool) []state {
	for key := range keyCount {
		for _, old := range before {
			without := old
			without.filters[key] = filter{}
			if expiry := old.filters[key].expiry; expiry == (span{}) || expiry.from > by || !fits(without) {
				continue
			}
			for _, s := range after {
				if !s.filters[key].exists {
					s.filters[key] = old.filters[key]
					after = append(after, s)
				}
			}
			after = distinct(after)
		}
	}
	return after
}

// reachable returns the states that uncertain writes, in any order, lead to.
func (m *model) reachable(during span) []state {
	states := slices.Clone(m.states)
	if len(m.uncertain) == 0 {
		return states
	}
	seen := map[state]bool{}
	for len(states) > 0 {
		s := states[len(states)-1]
		if states = states[:len(states)-1]; seen[s] {
			continue
		}
		seen[s] = true
		for i, write := range m.uncertain {
			if s.applied>>i&1 != 0 {
				continue
			}
			next := []state{s}
			next[0].applied |= 1 << i
			for _, o := range write.ops {
				next = stepAfterExpiry(next, span{write.at.from, during.to}, o, unknown, write.at)
			}
			states = append(states, next...)
		}
	}
	return slices.Collect(maps.Keys(seen))
}

// fence records that no uncertain write can take effect after a span.
func (m *model) fence(during span) {
	states := m.reachable(during)
	for i := range states {
		states[i].applied = 0
	}
	m.states, m.uncertain = distinct(states), nil
}

func step(states []state, o op, a answer, at moment) []state {
	clock := at.span
	if at.onFollower {
		clock.from = 0
	}
	return stepAfterExpiry(states, clock, o, a, at)
}

func stepAfterExpiry(states []state, clock span, o op, a answer, at moment) (next []state) {
	for _, s := range expire(states, clock) {
		next = append(next, o.run(s, a, at)...)
	}
	return distinct(next)
}

// expire has each key gone whose time was over before a span, and both gone and not if it may end within it.
func expire(states []state, clock span) []state {
	for key := range keyCount {
		if !slices.ContainsFunc(states, func(s state) bool { return s.filters[key].expiry != span{} }) {
			continue
		}
		var next []state
		for _, s := range states {
			expiry := s.filters[key].expiry
			if expiry == (span{}) || expiry.to >= clock.from {
				next = append(next, s)
			}
			if expiry != (span{}) && expiry.from <= clock.to {
				s.filters[key] = filter{}
				next = append(next, s)
			}
		}
		states = next
	}
	return states
}

func distinct(states []state) []state {
	if len(states) < 2 {
		return states
	}
	seen := map[state]bool{}
	return slices.DeleteFunc(states, func(s state) bool {
		defer func() { seen[s] = true }()
		return seen[s]
	})
}

// certain returns a key's filter, if it is the same in all states.
func (m *model) certain(key int) (filter, bool) {
	f := m.states[0].filters[key]
	return f, !slices.ContainsFunc(m.states, func(s state) bool { return s.filters[key] != f })
}

func describeStates(states []state) string {
	var text strings.Builder
	for _, s := range states[:min(len(states), 4)] {
		fmt.Fprintf(&text, "  with the uncertain writes %b:\n", s.applied)
		for key, f := range s.filters {
			fmt.Fprintf(&text, "    key%d: %v\n", key, f)
		}
	}
	return text.String()
}
