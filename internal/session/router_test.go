package session_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/bloomd-io/bloomd/internal/route"
	"github.com/bloomd-io/bloomd/internal/session"
	"github.com/bloomd-io/bloomd/internal/testkit/inprocess"
)

// A scriptedGroup makes a node a follower that shares its leader's keyspace, and fails on demand.
type scriptedGroup struct {
	route.Group
	leader      route.ForwardedSession
	here        bool    // segments run in the client's own session
	errs        []error // for the next segments
	unconfirmed bool
	lag         time.Duration // behind the leader
}

func (g *scriptedGroup) NewClient() route.Client { return g }
func (g *scriptedGroup) Status() route.Status    { return route.Status{} }
func (g *scriptedGroup) CatchUp()                { time.Sleep(g.lag) }
func (g *scriptedGroup) Confirm() bool           { return !g.unconfirmed }
func (g *scriptedGroup) Close()                  {}

func (g *scriptedGroup) Do(_ route.Access, segment route.Segment) ([]byte, error) {
	if len(g.errs) > 0 {
		err := g.errs[0]
		if g.errs = g.errs[1:]; err != nil {
			return nil, err
		}
	}
	if g.here {
		segment.Run()
		return nil, nil
	}
	defer g.leader.Release()
	if granted, refusal := g.leader.Reserve(segment.Memory(), time.Minute); !granted {
		return refusal, nil
	}
	return g.leader.Run(segment.Encode(1)), nil
}

func connectThrough(t inprocess.Cleaner, g *scriptedGroup) *session.Session {
	leader := newTestEngine(t, nil)
	options := leader.Options
	g.leader, options.Group = leader.NewForwardedSession(), g
	return connect(session.NewEngine(options))
}

func TestAGroupAnswersAsASingleNode(t *testing.T) {
	line := rapid.SampledFrom([]string{
		"BF.ADD f a", "BF.MADD f a b c", "BF.EXISTS f b", "BF.MEXISTS f a z", "BF.INFO f", "DEL f", "DBSIZE", "NOPE", "BF.ADD f",
		"MULTI", "MULTI", "EXEC", "EXEC", "DISCARD", "WATCH f", "UNWATCH", "RESET", "SELECT 0", "SELECT 1", "SELECT 99",
		"PING", "ECHO text", "CLIENT SETNAME ada", "CLIENT GETNAME", "CONFIG GET maxmemory-clients", "CONFIG GET bf-initial-size",
		"CONFIG SET bf-initial-size 7", "CONFIG SET bf-initial-size 9 maxmemory 3mb", "CONFIG SET bf-initial-size x maxmemory 2mb", "CONFIG GET maxmemory",
	})
	rapid.Check(t, func(t *rapid.T) {
		single, member := connect(newTestEngine(t, nil)), connectThrough(t, &scriptedGroup{here: rapid.Bool().Draw(t, "leads")})
		for _, lines := range rapid.SliceOf(rapid.SliceOfN(line, 1, 12)).Draw(t, "batches") {
			if got, want := do(member, lines...), do(single, lines...); got != want {
				t.Fatalf("%q:\n got %s\nwant %s", lines, got, want)
			}
		}
	})
}

func TestOnlyAPipelineThatChangedNothingMayBeRetried(t *testing.T) {
	down, skipped, lost := fmt.Sprint("-", session.ErrClusterDown), fmt.Sprint("-", session.ErrSkipped), fmt.Sprint("-", session.ErrUncertain)
	const lookup, add = "BF.EXISTS f a", "BF.ADD f a"
	for _, c := range []struct {
		group   scriptedGroup
		lines   []string
		replies []string
	}{
		{scriptedGroup{errs: []error{route.ErrUnavailable}}, []string{lookup, add, "PING"}, []string{down, down, "+PONG"}},
		{scriptedGroup{errs: []error{route.ErrUncertain}}, []string{lookup, add, "PING"}, []string{skipped, lost, "+PONG"}},
		{scriptedGroup{errs: []error{route.ErrUnavailable, nil}}, []string{lookup, "PING", add}, []string{skipped, "+PONG", ":1"}},
		{scriptedGroup{errs: []error{route.ErrUncertain}}, []string{"MULTI", add, "EXEC"}, []string{"+OK", "+QUEUED", lost}},
		{scriptedGroup{here: true, unconfirmed: true}, []string{lookup, "PING", lookup}, []string{down, "+PONG", down}},
		{scriptedGroup{here: true, unconfirmed: true}, []string{lookup, add, add, "PING"}, []string{skipped, lost, lost, "+PONG"}},
	} {
		want(t, do(connectThrough(t, &c.group), c.lines...), strings.Join(c.replies, " "))
	}
}

func TestAWriteKeepsTheRestOfItsPipelineFromBeingRetried(t *testing.T) {
	for _, first := range []error{nil, route.ErrUncertain} {
		// The pipeline takes two batches.
		s, buffered := connectThrough(t, &scriptedGroup{errs: []error{first, route.ErrUnavailable, route.ErrUnavailable}}), true
		s.Client.BufferedInput = func() bool { return buffered }
		do(s, "BF.ADD f a")
		buffered = false
		want(t, do(s, "BF.EXISTS f a"), fmt.Sprint("-", session.ErrSkipped))
		want(t, do(s, "BF.EXISTS f a"), fmt.Sprint("-", session.ErrClusterDown))
	}
}

// eachPlace runs a test on a single node, a leader and a follower.
func eachPlace(t *testing.T, test func(t *testing.T, s *session.Session)) {
	t.Run("single", func(t *testing.T) { test(t, connect(newTestEngine(t, nil))) })
	t.Run("leader", func(t *testing.T) { test(t, connectThrough(t, &scriptedGroup{here: true})) })
	t.Run("follower", func(t *testing.T) { test(t, connectThrough(t, new(scriptedGroup))) })
}

func TestClientCachingEndsWithTheNextRequestWhateverBecomesOfIt(t *testing.T) {
	eachPlace(t, func(t *testing.T, s *session.Session) {
		do(s, "ACL SETUSER default resetkeys ~f", "HELLO 3", "CLIENT TRACKING ON OPTOUT")
		for _, lines := range []string{
			"CLIENT CACHING NO\nBF.EXISTS g a", "CLIENT CACHING NO\nNOPE", "CLIENT CACHING NO\nBF.EXISTS f",
			"CLIENT CACHING NO\nMULTI\nEXEC now", "MULTI\nCLIENT CACHING NO\nBF.ADD f a\nEXEC",
		} {
			do(s, lines, "BF.EXISTS f b")
			if got := do(s, "BF.CLEAR f", "BF.ADD f c"); !strings.Contains(got, "invalidate") {
				t.Errorf("the lookup after %q stays cached: %s", lines, got)
			}
		}
	})
}

func TestTrackingThatBeginsInsideATransactionCoversItsReads(t *testing.T) {
	for _, begin := range []string{"MULTI\nCLIENT TRACKING ON", "CLIENT TRACKING ON OPTIN\nMULTI\nCLIENT CACHING YES"} {
		eachPlace(t, func(t *testing.T, s *session.Session) {
			wantWithin(t, do(s, "HELLO 3", begin, "BF.EXISTS f a", "BF.ADD g a", "EXEC", "BF.ADD f a"), "invalidate")
		})
	}
}

func TestTheSlowLogDoesNotBlameAQueuedCommandForTheWaitAfterExec(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := connectThrough(t, &scriptedGroup{lag: time.Second})
		do(s, "HELLO 3", "CLIENT TRACKING ON")
		// Its words are in a queue that another client may have by then.
		do(s, "MULTI", "BF.ADD f a", "ECHO text", "EXEC")
		want(t, do(s, "SLOWLOG LEN"), ":0")
	})
}

func TestAForwardedClientKeepsItsRightsWhenTheLeadersDefaultUserChanges(t *testing.T) {
	leader := newTestEngine(t, nil)
	options := leader.Options
	options.Group, options.Users = &scriptedGroup{leader: leader.NewForwardedSession()}, nil
	s := connect(session.NewEngine(options))
	want(t, do(s, "BF.ADD f a"), ":1")
	want(t, do(connect(leader), "ACL SETUSER default -@write"), "+OK")
	want(t, do(s, "BF.ADD f b"), ":1")
}
