package conformance

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// longElectionTimeout keeps a loaded machine from causing elections, in tests that expect no error.
var longElectionTimeout = []string{"--election-timeout", "4s"}

// parallelUnlessShort is t.Parallel for a test that mostly waits for timeouts, which a short run leaves out.
func parallelUnlessShort(t *testing.T) {
	if testing.Short() {
		t.Skip("this test waits for timeouts")
	}
	t.Parallel()
}

func groupRoles(g *harness.Group) (leader, follower, other *harness.Node) {
	leader = g.Leader()
	rest := g.Without(leader)
	return leader, rest[0], rest[1]
}

// groupEventually repeats a command until it is not an error.
func groupEventually(t *testing.T, c *harness.Session, args ...string) (reply harness.Reply) {
	t.Helper()
	harness.Eventually(t, func() (err error) {
		reply, err = c.Call(args...)
		return err
	})
	return reply
}

// groupHolds is Holds on each node, which may have to wait for an election.
func groupHolds(t *testing.T, nodes []*harness.Node, key string, items []string) {
	t.Helper()
	if len(items) == 0 {
		t.Fatal("there are no items to look up")
	}
	for _, node := range nodes {
		c := node.Connect()
		for batch := range slices.Chunk(items, 10_000) {
			answers := groupEventually(t, c, append([]string{"BF.MEXISTS", key}, batch...)...).Elements()
			if i := slices.IndexFunc(answers, func(answer harness.Reply) bool { return !answer.True() }); i >= 0 || len(answers) != len(batch) {
				t.Fatalf("the node on port %d denies %q", node.Port, batch[max(i, 0)])
			}
		}
		c.Close()
	}
}

// groupAgrees compares the bits, counts and layers of the nodes. Only a leader dumps, so each takes a turn.
func groupAgrees(t *testing.T, nodes []*harness.Node, keys ...string) {
	t.Helper()
	var first string
	for i, node := range nodes {
		c := node.Connect()
		var image string
		harness.Eventually(t, func() (err error) {
			image, err = groupImage(c, keys)
			return err
		})
		if i == 0 {
			first = image
		} else if image != first {
			t.Fatalf("the filters on ports %d and %d differ", nodes[0].Port, node.Port)
		}
	}
}

func groupImage(c *harness.Session, keys []string) (string, error) {
	if _, err := c.Call("CLUSTER", "FAILOVER"); err != nil {
		return "", err
	}
	image := sha256.New()
	for _, key := range keys {
		content, err := comparableDump(c, key)
		if err != nil {
			return "", err
		}
		image.Write([]byte(content))
	}
	if role, err := c.Call("ROLE"); err != nil || role.Elements()[0].Text() != "master" {
		return "", fmt.Errorf("the node no longer leads (%w)", err)
	}
	return string(image.Sum(nil)), nil
}

// groupPipeline sends commands in one piece and returns their replies.
func groupPipeline(t *testing.T, c *harness.Session, lines ...string) (replies []harness.Reply) {
	t.Helper()
	var commands [][]string
	for _, line := range lines {
		commands = append(commands, strings.Fields(line))
	}
	if err := c.Send(commands...); err != nil {
		t.Fatal(err)
	}
	for range lines {
		reply, err := c.Receive()
		if err != nil {
			t.Fatal(err)
		}
		replies = append(replies, reply)
	}
	return replies
}

func groupTracker(t *testing.T, node *harness.Node, key string) *harness.Session {
	c := node.Connect()
	c.Must("HELLO", "3")
	c.Must("CLIENT", "TRACKING", "ON")
	groupEventually(t, c, "BF.EXISTS", key, "a")
	return c
}

func groupWantInvalidation(t *testing.T, c *harness.Session) {
	t.Helper()
	if push, err := c.Receive(); err != nil || !strings.HasPrefix(string(push), ">2\r\n$10\r\ninvalidate") {
		t.Fatalf("got %q (%v), want an invalidation", push, err)
	}
}

func groupAwaitInfo(t *testing.T, node *harness.Node, field, want string) {
	t.Helper()
	harness.Eventually(t, func() error {
		if info, err := node.Info(); err != nil || info[field] != want {
			return fmt.Errorf("%s is %q on port %d, want %q (%w)", field, info[field], node.Port, want, err)
		}
		return nil
	})
}

// groupWrites adds new items through a node, and looks them up, until stop is called. Any error fails the test.
func groupWrites(t *testing.T, node *harness.Node, key string, batch int, pause time.Duration) (stop func() (added []string)) {
	c, result := node.Connect(), make(chan []string)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		var added []string
		for first := true; first || ctx.Err() == nil; first = false {
			items := harness.Items(fmt.Sprint(node.Port, "-", len(added), "-"), batch)
			_, addErr := c.Call(append([]string{"BF.MADD", key}, items...)...)
			found, err := c.Call("BF.EXISTS", key, items[0])
			if err = errors.Join(addErr, err); err != nil || !found.True() {
				t.Errorf("a client of port %d got %q, %v", node.Port, found, err)
				break
			}
			added = append(added, items...)
			time.Sleep(pause)
		}
		result <- added
	}()
	stop = sync.OnceValue(func() []string {
		cancel()
		return <-result
	})
	t.Cleanup(func() { stop() })
	return stop
}

// singleNodeOn returns a server outside any group, which has not been started.
func singleNodeOn(t *testing.T, dir string) *harness.Server {
	single := harness.New(t)
	single.Dir = dir
	return single
}
