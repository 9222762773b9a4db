package consensus

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/lease"
	"github.com/bloomd-io/bloomd/internal/wire"
)

// simTick is the time of one step. A lease then lasts about as long as an election.
const simTick = 2 * time.Millisecond

// simRates are the clocks' speeds, as far apart as the protocol allows.
var simRates = []float64{0.95, 1, 1.05}

// simMirrors are the mirrors of a simulated group or cluster. They pause, are suspended
// and cut off, and their messages come late, twice or never. After each step their answers are checked.
type simMirrors struct {
	random  *rand.Rand
	fault   plantedFault
	terms   lease.Terms
	now     time.Duration
	groupOf func(key byte) *simulation
	mirrors []*simMirror
	events  []simEvent
	keys    [clusterKeys]simPromise
	counts  map[string]int
}

// A simPromise is what clients have been told of a key.
type simPromise struct {
	held          uint16 // items whose add was acknowledged, with no delete since it ran
	deleted       bool   // a delete was acknowledged, with no add since it ran
	adds, deletes int    // that have run, on any node
}

type simEvent struct {
	at     time.Duration
	mirror *simMirror // that has to be running, or nil
	run    func()
}

type simMirror struct {
	key              byte
	rate             float64
	running, elapsed time.Duration // its clocks: only the second counts a suspend
	resumes          time.Duration
	suspended        bool
	cutUntil         time.Duration

	node    *simNode // that it asks
	attempt int      // of the request under way
	retry   time.Duration

	token  string
	filter *stack.Stack
	whole  bool
	holder lease.Holder
	timer  *lease.Timer // nil without a copy that may answer
}

func newSimMirrors(seed uint64, fault plantedFault) *simMirrors {
	all := &simMirrors{random: rand.New(rand.NewPCG(seed, 2)), fault: fault, terms: lease.Standard, counts: map[string]int{}}
	all.terms.Prompt, all.terms.Idle, all.terms.Backlog = 300*time.Millisecond, time.Second, 400
	if fault == noMargin {
		all.terms.Hold = all.terms.Lease
	}
	for range 4 {
		all.mirrors = append(all.mirrors, &simMirror{key: byte(all.random.IntN(simKeys)), rate: simRates[all.random.IntN(len(simRates))]})
	}
	return all
}

// withLeases gives a node's keyspace the terms and a clock of its own. all is nil in a simulation without mirrors.
func (all *simMirrors) withLeases(n *simNode, options keyspace.Options) keyspace.Options {
	if all != nil {
		started, rate := all.now, simRates[all.random.IntN(len(simRates))]
		options.Leases = &all.terms
		options.LeaseClock = func() time.Duration { return n.skipped + time.Duration(float64(all.now-started)*rate) }
	}
	return options
}

func (all *simMirrors) every(period time.Duration) bool {
	return all.random.Int64N(int64(period/simTick)) == 0
}

func (all *simMirrors) upTo(d time.Duration) time.Duration {
	return time.Duration(all.random.Int64N(int64(d)))
}

// ran notes that a write has run, though perhaps on a stale leader.
func (all *simMirrors) ran(c *simCall) {
	if all == nil {
		return
	}
	switch p := &all.keys[c.request.key]; c.request.kind {
	case simAdd:
		p.adds, p.deleted = p.adds+1, false
	case simDelete:
		p.deletes, p.held = p.deletes+1, 0
	}
	c.promise = all.keys[c.request.key]
}

// release reports whether a confirmed call may be answered, and if so notes what that promises.
func (all *simMirrors) release(c *simCall) bool {
	if all == nil || c.refused {
		return true
	}
	if c.awaitedMirrors == 0 {
		c.awaitedMirrors = all.now
	}
	if all.fault != unawaitedMirrors && !c.session.AwaitMirrors(0) {
		if waited := all.now - c.awaitedMirrors; float64(waited)*simRates[0] > float64(all.terms.Hold) {
			panic(fmt.Sprintf("a write has waited %v for mirrors", waited))
		}
		return false
	}
	switch p := &all.keys[c.request.key]; {
	case c.request.kind == simAdd && p.deletes == c.promise.deletes:
		p.held |= c.request.items
	case c.request.kind == simDelete && c.reply.items == 1 && p.adds == c.promise.adds:
		p.deleted = true
	}
	if all.now > c.awaitedMirrors {
		if all.counts["writes that waited"]++; !c.leadership.Active() {
			all.counts["writes that waited beyond their leader"]++
		}
	}
	return true
}

func (all *simMirrors) step() {
	if all == nil {
		return
	}
	all.now += simTick
	due := all.events
	all.events = nil
	for _, e := range due {
		if e.at <= all.now && (e.mirror == nil || all.now >= e.mirror.resumes) {
			e.run()
		} else {
			all.events = append(all.events, e)
		}
	}
	for _, m := range all.mirrors {
		all.stepMirror(m)
	}
	if len(all.mirrors) > 0 && all.every(4*time.Second) {
		all.isolateLeader(all.groupOf(all.mirrors[0].key))
	}
}

// isolateLeader cuts a leader off and stops its ticks, so that it goes on serving its mirrors for longer than a lease.
func (all *simMirrors) isolateLeader(group *simulation) {
	if leader := group.leader(); leader != nil && group.faulty {
		group.cutOff[slices.Index(group.nodes, leader)] = true
		leader.ticksFrom = group.now + int64(all.upTo(3*time.Second)/simTick)
	}
}

// sweep does what a node's sweeper would.
func (all *simMirrors) sweep(n *simNode) {
	if all == nil {
		return
	}
	if l := n.Leadership(); all.fault == uninheritedLeases && l != n.led {
		n.led, n.skipped = l, n.skipped+all.terms.Hold
	}
	var t Ticket
	if all.random.IntN(8) == 0 && n.RunAsLeader(&t, n.Keys.NewSession().SweepMirrors) {
		t.Close()
	}
}

func (all *simMirrors) stepMirror(m *simMirror) {
	passed, runs := time.Duration(float64(simTick)*m.rate), all.now >= m.resumes
	if runs || !m.suspended {
		m.running += passed
	}
	if m.elapsed += passed; all.fault == unseenSuspend {
		m.elapsed = m.running
	}
	if !runs {
		return
	}
	if m.timer != nil && m.timer.Lasts(m.running, func() time.Duration { return m.elapsed }) {
		all.check(m)
	}
	switch {
	case all.every(3 * time.Second):
		m.resumes, m.suspended = all.now+all.upTo(time.Second), all.random.IntN(2) == 0
	case all.every(2 * time.Second):
		m.cutUntil = all.now + all.upTo(time.Second)
	case all.now >= m.retry:
		all.ask(m)
	}
}

func (all *simMirrors) check(m *simMirror) {
	p := all.keys[m.key]
	if p.held != 0 {
		if all.counts["answers"]++; !m.node.Leadership().Active() || m.node.crashed {
			all.counts["answers under a former leader's lease"]++
		}
	}
	for item := range byte(simItems) {
		if found := m.filter.ContainsOne(string([]byte{item}), 0); !found && p.held>>item&1 != 0 {
			panic(fmt.Sprintf("a mirror denies item %d of key %d", item, m.key))
		} else if found && p.deleted {
			panic(fmt.Sprintf("a mirror still has item %d of key %d, which is deleted", item, m.key))
		}
	}
}

// send runs a message's arrival later, and now and then never.
func (all *simMirrors) send(link, receiver *simMirror, run func()) {
	delay := all.upTo(3 * simTick)
	if all.random.IntN(40) == 0 {
		delay = all.upTo(700 * time.Millisecond)
	}
	if all.random.IntN(200) != 0 {
		all.events = append(all.events, simEvent{max(all.now+delay, link.cutUntil), receiver, run})
	}
}

// A simCommand runs on a leader. What it returns runs there once the group has confirmed it, and what that returns runs in the mirror.
type simCommand func(*keyspace.Session) (finish func() (receive func()))

// ask sends a mirror's next request, in place of any that is under way. It stays with its node, stale or not, for as long as that answers.
func (all *simMirrors) ask(m *simMirror) {
	if all.now >= m.retry || m.node == nil {
		m.node = m.next(all.groupOf(m.key))
	}
	m.attempt, m.retry = m.attempt+1, all.now+800*time.Millisecond
	attempt, n, command := m.attempt, m.node, all.command(m)
	reply := func(receive func()) {
		all.send(m, m, func() {
			if m.attempt == attempt && receive == nil {
				m.retry = all.now
			} else if m.attempt == attempt {
				receive()
				all.ask(m)
			}
		})
	}
	opens := m.token == ""
	serve := func() { all.serve(n, m.key, command, opens, reply) }
	if all.send(m, nil, serve); all.random.IntN(50) == 0 {
		all.send(m, nil, serve)
	}
}

func (m *simMirror) next(group *simulation) *simNode {
	if leader := group.leader(); leader != nil {
		return leader
	}
	return group.nodes[0]
}

// serve has a node run a command, and passes reply nil if it fails.
func (all *simMirrors) serve(n *simNode, key byte, command simCommand, writes bool, reply func(receive func())) {
	var finish func() func()
	c := &simCall{node: n, request: simRequest{kind: simMirrorRead, key: key}, began: n.sim.now}
	if writes {
		c.request.kind = simMirrorWrite
	}
	c.command = func(s *keyspace.Session) { finish = command(s) }
	c.ended = func(confirmed bool) {
		if !confirmed {
			reply(nil)
			return
		}
		// A request may wait for changes, and meanwhile its node may cease to lead.
		all.events = append(all.events, simEvent{at: all.now + all.upTo(10*simTick), run: func() {
			if !n.crashed {
				reply(finish())
			}
		}})
	}
	if len(all.mirrors) > 0 {
		n.sim.calls = append(n.sim.calls, c)
	}
}

func (all *simMirrors) command(m *simMirror) simCommand {
	switch {
	case m.token == "":
		return m.open
	case !m.whole:
		return all.read(m)
	}
	request, asked := lease.Request{Token: m.token, Position: m.holder.Position, Limit: 1 + all.random.IntN(600), Lease: true}, m.elapsed
	return func(s *keyspace.Session) func() func() {
		poll := s.SyncMirror([]byte{m.key}, request)
		return func() func() {
			var reply lease.Reply
			if poll == nil || !poll.Finish(0, func(r lease.Reply) { reply = lease.Reply{Lease: r.Lease, Changes: slices.Clone(r.Changes)} }) {
				return func() { all.leave(m) }
			}
			return func() {
				if all.fault == timedFromReply {
					asked = m.elapsed
				}
				m.node.sim.check(m.holder.Receive(asked, reply, func(change []byte) error {
					return m.filter.Apply(wire.NewReader(change), new(stack.Writer))
				}))
				m.timer = &lease.Timer{Deadline: m.holder.Deadline}
			}
		}
	}
}

func (m *simMirror) open(s *keyspace.Session) func() func() {
	opened, err := s.OpenMirror([]byte{m.key}, lease.Client{})
	return func() func() {
		if err != nil {
			return nil
		}
		return func() {
			description, err := stack.ReadDescription(wire.NewReader(opened.Description), nil)
			m.node.sim.check(err)
			m.token, m.filter, m.whole, m.holder, m.timer = opened.Token, new(stack.Stack), false, lease.Holder{Position: opened.Position}, nil
			m.node.sim.check(m.filter.Restore(description, new(stack.Writer)))
		}
	}
}

// read copies all layers in one pipeline.
func (all *simMirrors) read(m *simMirror) simCommand {
	token, levels := m.token, m.filter.Levels()
	return func(s *keyspace.Session) func() func() {
		layers, ok := make([][]byte, len(levels)), true
		for i := 0; i < len(levels) && ok; i++ {
			layers[i], ok = s.ReadMirror([]byte{m.key}, token, levels[i].Number(), 0, int(levels[i].Shape().Bytes))
		}
		return func() func() {
			if !ok {
				return func() { all.leave(m) }
			}
			return func() {
				for i, level := range levels {
					level.Or(layers[i], 0)
				}
				m.whole = true
				all.counts["copies"]++
			}
		}
	}
}

func (all *simMirrors) leave(m *simMirror) {
	token, n := m.token, m.node
	if m.token = ""; all.fault != leftWithLease {
		m.timer = nil
	}
	all.send(m, nil, func() {
		all.serve(n, m.key, func(s *keyspace.Session) func() func() {
			s.CloseMirror([]byte{m.key}, token)
			return func() func() { return nil }
		}, false, func(func()) {})
	})
}

// stop ends the mirrors, so that the calls under way come to an end.
func (all *simMirrors) stop() {
	if all != nil {
		all.mirrors, all.events = nil, nil
	}
}
