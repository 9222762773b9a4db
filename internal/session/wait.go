package session

import "time"

const (
	// longestWait stands in for "for ever": a waiting connection is not read, so it would not notice that its client has gone.
	longestWait = time.Minute
	// contendedWait is the longest that a waiting connection keeps its memory while others wait for some.
	contendedWait = time.Second
)

// AwaitReplicas waits until so many nodes beside the leader have all acknowledged writes, and returns how many do.
// A timeout of 0 is the longest.
func (s *Session) AwaitReplicas(wanted int, timeout time.Duration) int {
	e := s.Engine
	switch {
	case e.Options.Group == nil:
		return 0
	case s.isolated || s.transaction != nil: // it must not wait, and what is acknowledged is on a majority
		return e.GroupStatus().Voters() / 2
	case timeout == 0 || timeout > longestWait:
		timeout = longestWait
	}
	e.blocked.Add(1)
	defer e.blocked.Add(-1)
	began := time.Now()
	return e.Options.Group.AwaitReplicas(wanted, func() bool {
		waited := time.Since(began)
		return waited < timeout && !s.Killed() && (waited < contendedWait || e.Options.Budget.Stats().Waiting == 0)
	})
}
