package cluster

import (
	"fmt"
	"sync"

	"github.com/bloomd-io/bloomd/internal/cluster/report"
	"github.com/bloomd-io/bloomd/internal/cluster/slot"
)

func (n *Node) describe(m *Machine) *report.Shard {
	stats := n.Keys.Stats()
	r := &report.Shard{Slots: report.Bounds(n.ownSlots()), Strays: n.Keys.Strays(), Memory: stats.Memory, MaxMemory: stats.MaxMemory}
	d := n.Keys.Defaults()
	r.Defaults = fmt.Sprintf("error rate %g, capacity %d, expansion %d", d.ErrorRate, d.Capacity, d.Expansion)
	if err := n.Refusal(); err != nil {
		if r.Refusal = err.Error(); !n.Keys.Clustered() {
			r.Slots = report.Bounds(new(slot.Set))
		}
	}
	for _, keys := range stats.Keys {
		r.Keys += keys
	}
	if s, err := n.store.State(); err == nil {
		if r.Failure, r.Outdated = s.Failure, s.Outdated; s.Move != nil {
			r.Move = &report.Move{Source: string(s.Move.Source), Target: string(s.Move.Target), Slots: report.Bounds(&s.Move.Slots), Phase: s.Move.Phase.String(), Attempt: s.Move.Retries + 1}
			r.Move.Sent, r.Move.Total = m.Sent()
			r.Move.Backlog, r.Move.Complete = n.Keys.Backlog(), s.Move.complete()
		}
	}
	return r
}

// measure looks at every key, so it does not hold the machine up.
func (n *Node) measure(r *report.Shard) {
	for at := range r.SlotSet().All() {
		if !n.Keys.Clustered() { // without the index of slots, each would take a pass over all keys
			return
		}
		if load := n.Keys.SlotLoad(at); load.Keys > 0 {
			r.Loads = append(r.Loads, report.Load{Slot: at, Keys: load.Keys, Memory: load.Memory})
		}
	}
}

// Report asks every shard's leader to describe its shard. One that has been removed is left out. secure asks for the addresses of TLS ports.
func (n *Node) Report(bySlot, secure bool) []report.Shard {
	s, _ := n.freshState()
	views := n.viewsOf(s)
	if views == nil {
		views = []ShardView{n.Alone(n.Host.Status())}
	}
	var reports []report.Shard
	for _, view := range views {
		if s == nil || view.ID != s.Self || !s.self().Removed {
			reports = append(reports, report.Shard{ID: string(view.ID), Slots: report.Bounds(view.Slots), Nodes: nodesOf(view, secure)})
		}
	}
	var all sync.WaitGroup
	for i := range reports {
		all.Go(func() {
			r, request, peers := &reports[i], &Request{Op: opReport, BySlot: bySlot}, n.ownPeers()
			timeout := n.Patience()
			if bySlot {
				timeout *= 40
			}
			if s != nil && ID(r.ID) != s.Self {
				request, peers = request.to(n.directory.best(s), ID(r.ID)), n.peersOf(s, ID(r.ID))
			}
			if reply, err := n.seekLeader(peers, timeout, request, nil); err != nil {
				r.Error = err.Error()
			} else if r.Error = reply.Error; reply.Report != nil {
				reply.Report.ID, reply.Report.Nodes = r.ID, r.Nodes
				*r = *reply.Report
			}
		})
	}
	all.Wait()
	return reports
}

func nodesOf(view ShardView, secure bool) (nodes []report.Node) {
	for _, m := range view.Members {
		nodes = append(nodes, report.Node{ID: m.ID, Address: m.AddrFor(secure), Peer: m.PeerAddr, Leader: m.Leader && view.Up, Reachable: m.Reachable})
	}
	return nodes
}
