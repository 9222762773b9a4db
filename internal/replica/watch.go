package replica

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/time/rate"
)

// watch does what is due by the clock. Safety rests on none of it.
func (n *Node) watch() {
	var lag lagMeter
	var lastRoom time.Time
	answering := map[string]bool{}
	flushes, advice := rate.Sometimes{Interval: n.config.ElectionTimeout}, rate.Sometimes{First: 1}
	n.every(n.pollInterval(), func() {
		n.roster.refresh(n.contacts())
		if n.groupID() == "" {
			n.chore(n.seek)
		} else {
			n.askForPlace()
		}
		if l := n.raft().Leadership(); l.Active() {
			n.inStep.Store(true)
			n.guardDisks(l)
			n.promote(l)
		}
		n.watchLeader(&lag)
		n.logReachability(answering)
		if !n.storage.exhausted.Load() {
			lastRoom = time.Now()
		} else if time.Since(lastRoom) > n.patience {
			n.chore(n.startOver)
		}
		if n.cutOff() {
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
	var hosts []string
	for _, member := range n.members() {
		hosts = append(hosts, member.Address)
	}
	if !slices.Contains(hosts, n.config.Address) {
		hosts = append(hosts, n.config.Peers...)
	}
	if caller := n.roster.caller.Load(); caller != nil && len(n.members()) == 0 {
		hosts = append(hosts, *caller)
	}
	if leader := n.leaderAddress(); leader != "" {
		hosts = append(hosts, leader)
	}
	return slices.DeleteFunc(hosts, func(host string) bool { return host == n.config.Address })
}

// chore starts a job that may wait for other nodes, unless one is running. It is tried again on a later tick.
func (n *Node) chore(job func() error) {
	if !n.chores.TryLock() {
		return
	}
	n.running.Go(func() {
		defer n.chores.Unlock()
		err := job()
		if err != nil && !errors.Is(err, errRetry) && time.Since(n.started) > n.patience && n.life.Err() == nil {
			n.complaints.Do(func() { n.config.Logger.Warn("the group is not in order yet", "reason", err) })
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
		case answered && time.Since(s.at) > n.patience: // one failed poll is not worth a line
			answering[member.Address] = false
			n.config.Logger.Warn("a member does not answer", "member", member.Address, "since", s.at)
		}
	}
}

// A lagMeter times how long a follower takes to get to where the leader has been.
type lagMeter struct {
	goal     uint64
	since    time.Time
	reported bool // the goal is from a recent report
}

func (n *Node) watchLeader(lag *lagMeter) {
	leader := n.leader.Load()
	if leader == nil {
		*lag = lagMeter{}
		n.lagging.Store(false)
		return
	}
	s, recent := n.roster.last(leader.Address)
	applied, inTime := n.raft().Applied().Index, time.Since(lag.since) <= 2*n.config.ElectionTimeout
	if recent && applied >= s.Durable.Index || lag.reported && applied >= lag.goal && inTime {
		n.inStep.Store(true)
	} else if !inTime && !lag.since.IsZero() {
		n.inStep.Store(false)
	}
	if lag.since.IsZero() || applied >= lag.goal && s.at.After(lag.since) {
		*lag = lagMeter{s.Durable.Index, time.Now(), recent}
	}
	n.lagging.Store(time.Since(lag.since) > 2*n.config.ElectionTimeout)
	if time.Since(s.at) > n.patience && time.Since(lag.since) > n.patience {
		leader.requests.cut() // it reaches this node, but this node does not reach it
	}
}

// cutOff reports whether changes may be made in the group that this node does not soon hear of.
func (n *Node) cutOff() bool {
	if n.raft().Leadership().Active() {
		return n.stalled()
	}
	return n.leader.Load() == nil || n.lagging.Load() || !n.raft().Loaded()
}
