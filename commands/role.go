package commands

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/route"
	"github.com/bloomd-io/bloomd/internal/session"
)

// followers returns the other members that answer.
func followers(status route.Status) []route.Member {
	return slices.DeleteFunc(status.Members, func(m route.Member) bool { return m.Self || !m.Reachable })
}

// ROLE
func role(s *session.Session, _ [][]byte) error {
	status := s.Engine.GroupStatus()
	if status.Self.Leader {
		connected := followers(status)
		s.Reply.Array(3)
		s.Reply.String("master")
		s.Reply.Int(int64(status.Self.Index))
		s.Reply.Array(len(connected))
		for _, m := range connected {
			host, port := endpoint(m.ClientAddr)
			s.Reply.Strings([]string{host, strconv.FormatInt(port, 10), strconv.FormatUint(m.Index, 10)})
		}
		return nil
	}
	leader, known := status.Leader()
	host, port := endpoint(leader.ClientAddr)
	state := "connect"
	if status.Serving {
		state = "connected"
	} else if known {
		state = "sync"
	}
	s.Reply.Array(5)
	s.Reply.String("slave")
	s.Reply.String(host)
	s.Reply.Int(port)
	s.Reply.String(state)
	s.Reply.Int(int64(status.Self.Index))
	return nil
}

// WAIT numreplicas timeout
func wait(s *session.Session, args [][]byte) error {
	wanted, isNumber := resp.ParseInt(args[1])
	switch millis, ok := resp.ParseInt(args[2]); {
	case !isNumber:
		return errNotInteger
	case !ok:
		return errors.New("timeout is not an integer or out of range")
	case millis < 0:
		return errors.New("timeout is negative")
	case millis > math.MaxInt64-fromNow():
		return errors.New("timeout is out of range")
	default:
		timeout := time.Duration(min(millis, math.MaxInt32)) * time.Millisecond
		s.Reply.Int(int64(s.AwaitReplicas(int(min(max(wanted, 0), math.MaxInt32)), timeout)))
		return nil
	}
}

// modeAndRole returns the mode and the role that HELLO and INFO report.
func modeAndRole(e *session.Engine) (mode, role string) {
	switch {
	case e.Options.Group == nil:
		return "standalone", "master"
	case e.GroupStatus().Self.Leader:
		return "cluster", "master"
	}
	return "cluster", "replica"
}
