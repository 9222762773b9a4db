package replica

import (
	"time"
)

// A lagMeter times how long a follower takes to get to where the leader has been.
type lagMeter struct {
	goal     uint64 // the leader's applied index at since
	since    time.Time
	reported bool // the goal is from a recent report
}

// measureLag updates lagging and inStep. A follower lags if it takes more than two election timeouts to reach a goal.
func (n *Node) measureLag(lag *lagMeter) {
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
	if time.Since(s.at) > n.requestTimeout && time.Since(lag.since) > n.requestTimeout {
		leader.requests.cut() // a one-way partition: the leader reaches this node, but forwarded requests would hang
	}
}

// cutOff reports whether changes may be made in the group that this node does not soon hear of.
func (n *Node) cutOff() bool {
	if n.raft().Leadership().Active() {
		return n.stalled()
	}
	return n.leader.Load() == nil || n.lagging.Load() || !n.raft().Loaded()
}
