package replica

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/time/rate"
)

// watch does what is due by the clock. Safety rests on none of it.
func (n *Node) watch() {
	ticker := time.NewTicker(n.tick)
	defer ticker.Stop()
	var lag lagMeter
	flushes := rate.Sometimes{Interval: n.config.ElectionTimeout}
	for {
		n.roster.refresh(n.contacts())
		if n.groupID() == "" {
			n.chore(n.seek)
		} else {
			n.announceMove()
		}
		if r := n.machine.reign.Load(); r.leads() {
			n.guardDisks(r)
			n.promote()
		}
		n.watchLeader(&lag)
		if n.cutOff() {
			// Changes may be passing this node by, so what clients have cached can no longer be vouched for.
			flushes.Do(n.machine.keys.FlushWatchers)
		} else {
			flushes = rate.Sometimes{Interval: n.config.ElectionTimeout}
		}
		if n.raft.Load() != nil && n.saveDue() {
			_ = n.BackgroundSave() // or one is running already
		}
		select {
		case <-n.life.Done():
			return
		case <-ticker.C:
		}
	}
}

// contacts returns the peer addresses of the other members, or of the configured peers until the node knows better.
func (n *Node) contacts() []string {
	var hosts []string
	for _, member := range n.servers() {
		hosts = append(hosts, hostOf(member.Address))
	}
	if !slices.Contains(hosts, n.config.Address) {
		hosts = append(hosts, n.config.Peers...)
	}
	if leader := hostOf(n.leaderAddress()); leader != "" {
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

// A lagMeter times how long a follower takes to get to where the leader has been.
type lagMeter struct {
	goal  uint64
	since time.Time
}

func (n *Node) watchLeader(lag *lagMeter) {
	leader := n.leader.Load()
	if leader == nil {
		*lag = lagMeter{}
		n.lagging.Store(false)
		return
	}
	s, _ := n.roster.last(hostOf(leader.address))
	if lag.since.IsZero() || n.machine.index.Load() >= lag.goal && s.at.After(lag.since) {
		*lag = lagMeter{s.Index, time.Now()}
	}
	n.lagging.Store(time.Since(lag.since) > 2*n.config.ElectionTimeout)
	if time.Since(s.at) > n.patience && time.Since(lag.since) > n.patience {
		leader.requests.cut() // it reaches this node, but this node does not reach it
	}
}

// cutOff reports whether changes may be made in the group that this node does not soon hear of.
func (n *Node) cutOff() bool {
	if r := n.machine.reign.Load(); r.leads() {
		return r.stalled(n.patience)
	}
	return n.leader.Load() == nil || n.lagging.Load() || !n.machine.whole.Load()
}
