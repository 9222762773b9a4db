package consensus

import (
	"errors"
	"math"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/bloomd-io/bloomd/internal/cluster/slot"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/keyspace"
)

type simKind uint8

const (
	simAdd simKind = iota
	simLookup
	simDelete
	// These are the commands of a mirror.
	simMirrorRead
	simMirrorWrite
)

const simKeys, simItems = 3, 12

// Filters grow, and are as good as exact.
var simParams = stack.Params{ErrorRate: 1e-15, Capacity: 4, Expansion: 2}

// A simRequest names a key, and items as bits.
type simRequest struct {
	kind  simKind
	key   byte
	items uint16
}

// A simReply has the items that were new or found, or 1 if a key was deleted.
type simReply struct {
	items   uint16
	unknown bool
}

// simModel is a set for each key.
var simModel = porcupine.Model{
	Partition: func(history []porcupine.Operation) [][]porcupine.Operation {
		byKey := make([][]porcupine.Operation, max(simKeys, clusterKeys))
		for _, op := range history {
			key := op.Input.(simRequest).key
			byKey[key] = append(byKey[key], op)
		}
		return byKey
	},
	Init: func() any { return uint16(0) },
	Step: func(state, input, output any) (bool, any) {
		held, request, reply := state.(uint16), input.(simRequest), output.(simReply)
		switch request.kind {
		case simAdd:
			return reply.unknown || reply.items == request.items&^held, held | request.items
		case simLookup:
			return reply.items == request.items&held, held
		}
		return reply.unknown || reply.items == min(held, 1), uint16(0)
	},
}

// A simCall is a client's request, under way at one node.
type simCall struct {
	node    *simNode
	request simRequest
	reply   simReply
	ticket  Ticket
	began   int64
	refused bool

	// A write that is confirmed goes on to wait for mirrors.
	session        *keyspace.Session
	leadership     *Leadership // that has confirmed it
	promise        simPromise  // as of its run
	awaitedMirrors time.Duration

	// These are set for a mirror's call.
	command func(*keyspace.Session)
	ended   func(confirmed bool)
}

func (c *simCall) run() {
	s, key := c.node.Keys.NewSession(), []byte{c.request.key}
	need := keyspace.Need{Slot: slot.Of(string(key)), Write: c.request.kind != simLookup && c.request.kind != simMirrorRead && c.node.sim.fault != frozenTakesWrites}
	if s.Enter() && s.Admit(need) != keyspace.Admitted && (need.Write || c.node.sim.fault != uncheckedLookup) {
		c.refused = true
		return
	}
	var items [][]byte
	for item := range byte(simItems) {
		if c.request.items>>item&1 != 0 {
			items = append(items, []byte{item})
		}
	}
	answers := make([]bool, len(items))
	var err error
	switch c.request.kind {
	case simAdd:
		_, err = s.Add(key, items, answers, &simParams)
	case simLookup:
		err = s.Contains(key, items, answers)
	case simDelete:
		var deleted int
		deleted, err = s.Delete([][]byte{key})
		c.reply.items = uint16(deleted)
	default:
		c.command(s)
	}
	c.node.sim.mirrors.ran(c)
	c.session, err = s, errors.Join(err, s.Commit())
	for i, answer := range answers {
		if answer {
			c.reply.items |= 1 << items[i][0]
		}
	}
	c.refused = err != nil
}

// advance reports whether the call has ended.
func (c *simCall) advance() bool {
	n, sim := c.node, c.node.sim
	ran := c.ticket.Leadership() != nil
	if ran && c.ticket.Outcome() == Confirmed {
		c.leadership, ran = c.ticket.Leadership(), false
		c.ticket.Close()
	}
	switch {
	case n.crashed || ran && c.ticket.Outcome() == Lost || sim.now-c.began > simPatience:
		if c.session != nil && !c.refused && c.request.kind != simLookup && c.command == nil {
			sim.history = append(sim.history, porcupine.Operation{Input: c.request, Output: simReply{unknown: true}, Call: c.began, Return: math.MaxInt64})
		}
	case ran || c.leadership != nil && !sim.mirrors.release(c):
		return false
	case c.leadership != nil:
		c.answer()
	case n.RunAsLeader(&c.ticket, c.run):
		if c.ticket.NeedsRead() {
			c.join()
		}
		return false
	case c.request.kind != simLookup:
	case n.RunAsFollower(&c.ticket, c.run):
		sim.counts.followerReads++
		c.answer()
	default:
		if c.ticket.read == nil || c.ticket.read.answered() && !n.HasRead(&c.ticket) {
			c.join()
		}
		return false
	}
	if c.ticket.Close(); c.ended != nil {
		c.ended(c.leadership != nil && !c.refused && !n.crashed)
	}
	return true
}

func (c *simCall) join() {
	c.node.Join(&c.ticket)
	if c.node.sim.fault == noReadIndex {
		c.ticket.read = &Read{done: closed, term: c.node.Status().Term}
	}
}

func (c *simCall) answer() {
	if sim := c.node.sim; !c.refused && c.command == nil {
		sim.history = append(sim.history, porcupine.Operation{Input: c.request, Output: c.reply, Call: c.began, Return: sim.now})
		sim.counts.answers++
	}
}

// image returns every filter's dump.
func image(keys *keyspace.Keyspace) (all []byte, err error) {
	s := keys.NewSession()
	for key := range byte(simKeys) {
		for iterator, first := int64(0), s.Exists([]byte{key}); first || iterator != 0; first = false {
			var chunk []byte
			if iterator, chunk, err = s.ScanDump([]byte{key}, iterator); err != nil {
				return nil, err
			}
			all = append(all, chunk...)
		}
		all = append(all, '|')
	}
	return all, nil
}
