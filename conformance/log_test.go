package conformance

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

func TestTheLogLevelChangesInService(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, "--in-memory", "--loglevel", "warning", "--slowlog-log-slower-than", "0", "--slowlog-max-len", "0")
	c := server.Connect()
	settings := c.Must("CONFIG", "GET", "loglevel", "slowlog-*").Fields()
	if got := settings["loglevel"].Text() + settings["slowlog-log-slower-than"].Text() + settings["slowlog-max-len"].Text(); got != "warning00" {
		t.Errorf("the settings are %q", settings)
	}
	c.Refused("must be one of", "CONFIG", "SET", "loglevel", "loud")
	c.Must("CONFIG", "SET", "loglevel", "INFO")
	if server.Stop(); strings.Contains(server.Output(), "listening") || !strings.Contains(server.Output(), "stopping") {
		t.Errorf("the log:\n%s", server.Output())
	}
}

func TestALeaderLogsTheLossOfItsMajority(t *testing.T) {
	t.Parallel()
	g := harness.StartGroup(t, 3, longElectionTimeout...)
	leader, follower, other := groupRoles(g)
	follower.Kill()
	other.Kill()
	leader.AwaitOutput("no longer leading the group")
}

func TestWhatOperatorsShouldKnowIsLoggedAtABoundedRate(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, append(usersFile(t, shopRules), "--maxmemory", "1mb")...)
	c := server.Connect()
	c.Refused("WRONGPASS", "AUTH", "hunter2", "shop")
	for range 100 {
		c.Refused("WRONGPASS", "HELLO", "3", "AUTH", "shop", "hunter2")
	}
	wantReplies(t, c, "ACL SETUSER shop >hunter2 => +OK", "SELECT 2 => +OK", "FLUSHDB => +OK", "FLUSHALL => +OK", "AUTH shop pw => +OK", "BF.RESERVE shop:1 0.01 100000000 => -OOM")
	server.Stop()
	log, client := server.Output(), " client="+c.LocalAddr().String()
	wantPrinted(t, log, `"a login failed" user=(unknown)`+client, `"a login failed" user=shop`+client, `"a login failed" omitted=`,
		`"a client changed the users" command=setuser of=shop user=default`, `"a client flushed keys" db=2 user=default`+client, "db=all",
		`"refused a request for lack of memory" reason=`, "a client that names no user may do everything")
	if strings.Contains(log, "hunter2") || strings.Count(log, "a login failed") > 22 {
		t.Error(log)
	}
}

func TestAWriteThatTheDiskRefusesIsLogged(t *testing.T) {
	t.Parallel()
	root := harness.SmallDisk(t, 8)
	server := startOnDisk(t, root)
	c := server.Connect()
	harness.FillDisk(t, root)
	for batch := 0; fullDiskAdd(c, harness.Items(fmt.Sprint(batch, ":"), 5000)) == nil; batch++ {
		if batch == 1000 {
			t.Fatal("no write was refused")
		}
	}
	server.Kill()
	wantPrinted(t, server.Output(), `"refused a write that the disk cannot take" reason=`, "user=default client="+c.LocalAddr().String())
}
