package replica

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/time/rate"
)

// watch does the periodic work. None of it is needed for Raft's safety.
func (n *Node) watch() {
	var lag lagMeter
	var lastRoom time.Time
	answering := map[string]bool{}
	flushes, advice := rate.Sometimes{Interval: n.config.ElectionTimeout}, rate.Sometimes{First: 1}
	n.every(n.pollInterval(), func() {
		n.roster.refresh(n.contacts())
		if n.groupID() == "" {
			n.startJob(n.findGroup)
		} else {
			n.askToJoin()
		}
		if l := n.raft().Leadership(); l.Active() {
			n.inStep.Store(true)
			n.checkDisks(l)
			n.promote(l)
		}
		n.measureLag(&lag)
		n.logReachability(answering)
		if !n.storage.exhausted.Load() {
			lastRoom = time.Now()
		} else if time.Since(lastRoom) > n.requestTimeout {
			n.startJob(n.startOver)
		}
		if n.cutOff() || n.cluster.Refusal() != nil {
			// Changes may be passing this node by, so what clients have cached can no longer be vouched for.
			flushes.Do(n.keys.FlushWatchers)
		} else {
			flushes = rate.Sometimes{Interval: n.config.ElectionTimeout}
		}
		if n.storage.snapshotWanted.Load() {
			_ = n.store.BackgroundSave() // or one is running already
		}
		if len(n.config.Peers) == 1 && len(n.members()) > 1 {
			advice.Do(func() {
				n.config.Logger.Warn("the group has grown: put its members in this node's --peers, so that it cannot found another if it loses its directory")
			})
		}
	})
}

func (n *Node) pollInterval() time.Duration { return min(2*n.tick, 100*time.Millisecond) }

// contacts returns the peer addresses of the other members, or of the configured peers until the node knows better.
func (n *Node) contacts() []string {
	var addresses []string
	for _, member := range n.members() {
		addresses = append(addresses, member.Address)
	}
	if !slices.Contains(addresses, n.config.Address) {
		addresses = append(addresses, n.config.Peers...)
	}
	if caller := n.roster.caller.Load(); caller != nil && len(n.members()) == 0 {
		addresses = append(addresses, *caller)
	}
	if leader := n.leaderAddress(); leader != "" {
		addresses = append(addresses, leader)
	}
	return slices.DeleteFunc(addresses, func(address string) bool { return address == n.config.Address })
}

// startJob starts a job that may wait for other nodes, unless one is running. watch tries again in a later round.
func (n *Node) startJob(job func() error) {
	if !n.job.TryLock() {
		return
	}
	n.running.Go(func() {
		defer n.job.Unlock()
		err := job()
		if err != nil && !errors.Is(err, errRetry) && time.Since(n.started) > n.requestTimeout && n.ctx.Err() == nil {
			n.warnings.Do(func() { n.config.Logger.Warn("the group is not in order yet", "reason", err) })
		}
	})
}

// logReachability logs each member that stops answering this node, and its return. answering has, by address,
// those that have answered at some time, so a group that is starting logs nothing.
func (n *Node) logReachability(answering map[string]bool) {
	for _, member := range n.members() {
		s, answers := n.roster.last(member.Address)
		switch answered, known := answering[member.Address]; {
		case answers:
			if answering[member.Address] = true; known && !answered {
				n.config.Logger.Info("a member answers again", "member", member.Address)
			}
		case answered && time.Since(s.at) > n.requestTimeout: // one failed poll is not worth a line
			answering[member.Address] = false
			n.config.Logger.Warn("a member does not answer", "member", member.Address, "since", s.at)
		}
	}
}
