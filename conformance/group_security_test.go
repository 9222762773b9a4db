package conformance

import (
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

const groupSecret = "a secret that the nodes share"

func TestGroupFlagsAreChecked(t *testing.T) {
	parallelUnlessShort(t)
	var addrs []string
	for range 10 {
		addrs = append(addrs, harness.Loopback(harness.Port(t)))
	}
	a := addrs[0]
	member := "--raft-addr " + a + " --peers " + strings.Join(addrs[:3], ",")
	for flags, want := range map[string]string{
		"--raft-addr " + a:                             "needs both",
		"--peer-secret 0123456789abcdef":               "needs both",
		member + "," + strings.Join(addrs[3:], ","):    "at most 9",
		member + "," + a:                               "twice",
		member + ",nowhere":                            "HOST:PORT",
		member + " --raft-addr " + addrs[3]:            "must include",
		member + " --in-memory":                        "syncs every write",
		member + " --appendfsync everysec":             "syncs every write",
		member + " --election-timeout 1ms":             "election timeout",
		member + " --requirepass password":             "way around",
		member + " --raft-bind 0.0.0.0:0":              "beyond loopback",
		member + " --raft-bind :0 --protected-mode=no": "beyond loopback",
		member + " --peer-secret short":                "at least 16",
		member + " --peer-cert-file cert.pem":          "--peer-key-file",
	} {
		s := harness.New(t, strings.Fields(flags)...)
		wantPrinted(t, s.StartFails(), want)
		if _, err := os.Stat(s.Dir); err == nil {
			t.Errorf("%s: the refused start left a directory", flags)
		}
	}
}

func TestGroupPeersProveASecretOrACertificate(t *testing.T) {
	t.Parallel()
	secretFile := filepath.Join(t.TempDir(), "secret")
	if err := os.WriteFile(secretFile, []byte(groupSecret+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	certified := func() []string {
		authority := testenv.NewAuthority(t)
		certFile, keyFile := authority.Issue("127.0.0.1")
		return []string{"--peer-cert-file", certFile, "--peer-key-file", keyFile, "--peer-ca-cert-file", authority.File}
	}
	for name, kind := range map[string]struct{ right, wrong []string }{
		"secret":      {[]string{"--peer-secret-file", secretFile}, []string{"--peer-secret-file=", "--peer-secret", groupSecret + "?"}},
		"certificate": {certified(), certified()},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := harness.StartGroup(t, 3, slices.Concat(kind.right, longElectionTimeout, []string{"--requirepass", "password", "--loglevel", "debug"})...)
			leader, follower, _ := groupRoles(g)
			c := follower.Connect()
			c.Refused("NOAUTH", "BF.ADD", "f", "a")
			c.Refused("NOAUTH", "CLUSTER", "FORGET", leader.RaftAddr)
			c.Must("AUTH", "password")
			c.Want(":1\r\n", "BF.ADD", "f", "a")

			stranger := g.NewNode()
			stranger.Flags = append(stranger.Flags, append(kind.wrong, "--election-timeout", "100ms")...)
			stranger.Start()
			stranger.AwaitOutput("no answer from")
			leader.AwaitOutput("turned away")
			groupAwaitInfo(t, leader, "raft_members", "3")
			if shown := leader.Output() + string(c.Must("CONFIG", "GET", "*")); strings.Contains(shown, groupSecret) {
				t.Fatal("the secret was shown")
			}
		})
	}
}

func TestGroupPeerPortSurvivesJunk(t *testing.T) {
	parallelUnlessShort(t)
	g := harness.StartGroup(t, 3, longElectionTimeout...)
	leader, follower, _ := groupRoles(g)
	c := leader.Connect()
	c.Must("BF.ADD", "f", "a")
	info, err := leader.Info()
	if err != nil {
		t.Fatal(err)
	}
	// The leader may dial the address that junk announces.
	announced := harness.Loopback(harness.Port(t))
	// On loopback without a secret, junk can come after a proper greeting too.
	openings := []string{"", "*1\r\n$8\r\nFLUSHALL\r\n", "POST / HTTP/1.1\r\n\r\nFLUSHALL\r\n"}
	for _, service := range []string{"raft", "snapshot", "leader", "control"} {
		openings = append(openings, "BLOOMD-PEER/2 "+announced+" plain\n"+service+" "+c.Must("CLUSTER", "MYID").Text()+" "+info["master_replid"]+"\n")
	}
	random := rand.NewChaCha8([32]byte{})
	for _, opening := range openings {
		for round := range 30 {
			junk := make([]byte, 4096)
			_, _ = random.Read(junk)
			if round < 20 { // a frame, behind a proper hello or in its place
				hello := `{"From":{"ID":"1234","Address":"` + announced + `"}}`
				copy(junk, (string(rune(len(hello))) + "\x00\x00\x00" + hello + string(rune(round)) + "\x00\x00\x00")[round%2*(4+len(hello)):])
			}
			conn := harness.Connect(t, leader.RaftBind)
			_, _ = io.WriteString(conn, opening+string(junk))
			_ = conn.Conn.(*net.TCPConn).CloseWrite()
			_, _ = io.Copy(io.Discard, conn)
			conn.Close()
		}
	}
	follower.Connect().Want(":1\r\n", "BF.ADD", "f", "b")
	groupHolds(t, g.Nodes, "f", []string{"a", "b"})
}
