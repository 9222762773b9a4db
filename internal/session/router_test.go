package session_test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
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
}

func (g *scriptedGroup) NewClient() route.Client { return g }
func (g *scriptedGroup) Status() route.Status    { return route.Status{} }
func (g *scriptedGroup) CatchUp()                {}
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

func TestCommandsLinkNeitherRaftNorPebble(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "../../commands").Output()
	if err != nil || !strings.Contains(string(out), "/keyspace") {
		t.Fatalf("go list: %v: %s", err, out)
	}
	for name := range strings.Lines(string(out)) {
		if strings.Contains(name, "raft") || strings.Contains(name, "pebble") {
			t.Errorf("commands links %s", name)
		}
	}
}
