package lease

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"
)

// The simulation runs the real Feed and Holder with a set in place of a filter, on clocks that drift by up to
// 5% each way. Processes pause, machines suspend, wall clocks step back, messages come late, twice or never,
// and servers are replaced while the old one goes on.

const (
	tick     = 2 * time.Millisecond
	lifetime = 12 * time.Second
)

// A fault is a mistake that the simulation has to find.
type fault string

const (
	none             fault = ""
	noMargin         fault = "the server allows nothing for drift"
	timedFromReply   fault = "a lease is timed from its reply"
	noWallClock      fault = "a mirror's clock stands still in a suspend"
	noMonotonicClock fault = "a mirror trusts the wall clock"
	seenDoesNotWait  fault = "an add that answers seen does not wait"
	renameKeepsFeed  fault = "a rename does not end the feed"
	renameNoWait     fault = "a rename does not wait"
	noInheritance    fault = "a new server does not wait out a lease"
	deposedGrants    fault = "a replaced leader grants leases"
	leavesFirst      fault = "a mirror leaves before it gives up its lease"
)

type simServer struct {
	feed   *Feed
	clock  time.Duration
	rate   float64
	items  map[uint64]bool
	writes []simWrite
}

type simWrite struct {
	item, position, filter uint64
	since                  time.Duration
}

type simMirror struct {
	clock     Instant
	rate      float64
	resumes   time.Duration
	suspended bool
	// The protocol assumes that a suspend and a step back of the wall clock do not fall within one lease.
	stepAllowed, noSuspendUntil time.Duration
	cutUntil                    time.Duration
	server                      *simServer

	holder  Holder
	items   map[uint64]bool
	token   string
	attempt int // of the request under way
	retry   time.Duration
}

type simEvent struct {
	at     time.Duration
	mirror *simMirror // that has to be running, or nil
	run    func()
}

type simulation struct {
	*rand.Rand
	fault   fault
	terms   Terms
	now     time.Duration
	events  []simEvent
	server  *simServer
	servers []*simServer
	mirrors []*simMirror

	last, filter uint64 // the last item, and how often the filter was replaced
	acknowledged []uint64
	tokens       int
	leased, acks int
}

func (s *simulation) every(period time.Duration) bool { return s.Int64N(int64(period/tick)) == 0 }

func (s *simulation) upTo(d time.Duration) time.Duration { return time.Duration(s.Int64N(int64(d))) }

func (s *simulation) drift() float64 { return []float64{0.95, 1, 1.05}[s.IntN(3)] }

// send runs a message's arrival later, and now and then never.
func (s *simulation) send(link, receiver *simMirror, run func()) {
	delay := s.upTo(10 * time.Millisecond)
	if s.IntN(40) == 0 {
		delay = s.upTo(700 * time.Millisecond)
	}
	if s.IntN(200) != 0 {
		s.events = append(s.events, simEvent{max(s.now+delay, link.cutUntil), receiver, run})
	}
}

func (s *simulation) replaceServer() {
	next := &simServer{clock: time.Hour + s.upTo(time.Hour), rate: s.drift(), items: map[uint64]bool{}}
	next.feed = NewFeed(&s.terms, next.clock)
	if s.server != nil {
		next.items = maps.Clone(s.server.items)
		if s.fault != noInheritance {
			next.feed.Inherit(next.clock)
		}
	}
	s.server, s.servers = next, append(s.servers, next)
}

func (s *simulation) write() {
	server := s.server
	wait := true
	switch kind := s.IntN(60); {
	case kind == 0:
		s.last, s.filter, s.acknowledged = s.last+1, s.filter+1, nil
		if server.items, wait = map[uint64]bool{s.last: true}, s.fault != renameNoWait; s.fault != renameKeepsFeed {
			server.feed.End()
		}
	case kind < 15 && server.items[s.last]:
		wait = s.fault != seenDoesNotWait
	default:
		s.last++
		server.items[s.last] = true
		server.feed.Append(binary.LittleEndian.AppendUint64(nil, s.last))
	}
	if wait {
		server.writes = append(server.writes, simWrite{s.last, server.feed.Head(), s.filter, server.clock})
	} else {
		s.acknowledged = append(s.acknowledged, s.last)
	}
}

// release acknowledges writes. A replaced server does so too, for those that were committed in its time.
func (s *simulation) release(server *simServer) (err error) {
	server.writes = slices.DeleteFunc(server.writes, func(w simWrite) bool {
		if server.feed.Release(w.position, w.since) > server.clock {
			if server.clock > w.since+s.terms.Hold {
				err = fmt.Errorf("the add of %d waits for more than a lease", w.item)
			}
			return false
		}
		if s.acks++; w.filter == s.filter {
			s.acknowledged = append(s.acknowledged, w.item)
		}
		return true
	})
	return err
}

func (s *simulation) read(m *simMirror) Instant {
	switch now := m.clock; s.fault {
	case noWallClock:
		return Instant{now.Monotonic, now.Monotonic}
	case noMonotonicClock:
		return Instant{now.Wall, now.Wall}
	default:
		return now
	}
}

// ask sends a mirror's next request, in place of any that is under way.
func (s *simulation) ask(m *simMirror) {
	m.attempt++
	m.retry = s.now + 800*time.Millisecond
	attempt, server, asked := m.attempt, m.server, s.read(m)
	answer := func(receive func()) {
		s.send(m, m, func() {
			if m.attempt == attempt {
				receive()
				s.ask(m)
			}
		})
	}
	request := Request{Token: m.token, Position: m.holder.Position, Limit: 1 + s.IntN(200), Lease: true}
	serve := func() {
		switch {
		case server != s.server && (s.fault != deposedGrants || s.IntN(200) == 0): // its group does not confirm it
			answer(func() { m.server = s.server })
		case request.Token == "":
			s.tokens++
			token, items := strconv.Itoa(s.tokens), maps.Clone(server.items)
			position := server.feed.Join(token, server.clock)
			answer(func() { m.token, m.items, m.holder = token, items, Holder{Position: position} })
		default:
			reply, ok := server.feed.Sync(request, server.clock)
			answer(func() { s.receive(m, asked, reply, ok) })
		}
	}
	if s.send(m, nil, serve); s.IntN(50) == 0 {
		s.send(m, nil, serve)
	}
}

func (s *simulation) receive(m *simMirror, asked Instant, reply Reply, ok bool) {
	if !ok {
		token, server := m.token, m.server
		if m.token = ""; s.fault != leavesFirst {
			m.holder = Holder{}
		}
		s.send(m, nil, func() { server.feed.Leave(token) })
		return
	}
	if s.fault == timedFromReply {
		asked = s.read(m)
	}
	err := m.holder.Receive(asked, reply, func(change []byte) error {
		m.items[binary.LittleEndian.Uint64(change)] = true
		return nil
	})
	if err != nil {
		panic(err)
	}
}

func (s *simulation) stepMirror(m *simMirror) error {
	passed, running := time.Duration(float64(tick)*m.rate), s.now >= m.resumes
	if m.clock.Wall += passed; running || !m.suspended {
		m.clock.Monotonic += passed
	}
	switch {
	case !running:
		return nil
	case s.every(3 * time.Second):
		m.resumes, m.suspended = s.now+s.upTo(time.Second), s.IntN(2) == 0
		m.stepAllowed = m.resumes + time.Second
	case s.every(3 * time.Second):
		m.cutUntil = s.now + s.upTo(time.Second)
	case s.every(2*time.Second) && s.now >= m.stepAllowed:
		m.clock.Wall -= s.upTo(time.Second)
		m.resumes, m.suspended = s.now, false
		m.noSuspendUntil = s.now + time.Second
	case s.now >= m.retry:
		s.ask(m)
	}
	if m.suspended = m.suspended && s.now >= m.noSuspendUntil; !s.read(m).Before(m.holder.Deadline) {
		return nil
	}
	s.leased++
	for _, item := range s.acknowledged[max(len(s.acknowledged)-20, 0):] {
		if !m.items[item] {
			return fmt.Errorf("at %v a mirror with a lease denies %d", s.now, item)
		}
	}
	return nil
}

func (s *simulation) step() error {
	s.now += tick
	if s.every(4 * time.Second) {
		s.replaceServer()
	}
	if s.every(25 * time.Millisecond) {
		s.write()
	}
	due := s.events
	s.events = nil
	for _, e := range due {
		if e.at <= s.now && (e.mirror == nil || s.now >= e.mirror.resumes) {
			e.run()
		} else {
			s.events = append(s.events, e)
		}
	}
	for _, server := range s.servers {
		server.clock += time.Duration(float64(tick) * server.rate)
		if s.every(time.Second) {
			server.feed.Expire(server.clock)
		}
		if err := s.release(server); err != nil {
			return err
		} else if server.feed.Backlog() > s.terms.Backlog {
			return fmt.Errorf("a backlog of %d bytes", server.feed.Backlog())
		}
	}
	for _, m := range s.mirrors {
		if err := s.stepMirror(m); err != nil {
			return err
		}
	}
	return nil
}

func simulate(seed uint64, planted fault) (*simulation, error) {
	s := &simulation{Rand: rand.New(rand.NewPCG(seed, 0)), fault: planted, terms: Standard}
	if s.terms.Backlog, s.terms.Idle = 300, 2*time.Second; planted == noMargin {
		s.terms.Hold = s.terms.Lease
	}
	s.replaceServer()
	for range 1 + s.IntN(3) {
		s.mirrors = append(s.mirrors, &simMirror{clock: Instant{time.Hour, time.Hour}, rate: s.drift(), server: s.server})
	}
	for s.now < lifetime {
		if err := s.step(); err != nil {
			return s, err
		}
	}
	return s, nil
}

const seeds = 500

func TestNoMirrorDeniesAnAcknowledgedAdd(t *testing.T) {
	var leased, ticks, acks int
	for seed := range uint64(seeds) {
		s, err := simulate(seed, none)
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		leased, ticks, acks = leased+s.leased, ticks+len(s.mirrors)*int(lifetime/tick), acks+s.acks
	}
	if t.Logf("%d adds, and leases for %d%% of the time", acks, 100*leased/ticks); leased < ticks/5 || acks < 100*seeds {
		t.Error("the simulation has too few leases or adds to show anything")
	}
}

func TestTheSimulationFindsPlantedFaults(t *testing.T) {
	for _, planted := range []fault{
		noMargin, timedFromReply, noWallClock, noMonotonicClock, seenDoesNotWait,
		renameKeepsFeed, renameNoWait, noInheritance, deposedGrants, leavesFirst,
	} {
		t.Run(string(planted), func(t *testing.T) {
			for seed := range uint64(seeds) {
				if _, err := simulate(seed, planted); err != nil {
					t.Logf("seed %d: %v", seed, err)
					return
				}
			}
			t.Error("not found")
		})
	}
}
