//go:build unix

package conformance

import (
	"crypto/tls"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

var reloadOutcome = regexp.MustCompile(`(?m)msg=(reloaded|"the reload failed).*\n`)

// reload sends SIGHUP, and wants some text in the line that the log has about it.
func reload(t *testing.T, server *harness.Server, want string) {
	t.Helper()
	before := len(server.Output())
	if err := server.Signal(syscall.SIGHUP); err != nil {
		t.Fatal(err)
	}
	var outcome string
	harness.Eventually(t, func() error {
		if outcome = reloadOutcome.FindString(server.Output()[before:]); outcome == "" && server.Running() {
			return errors.New("the reload is not in the log")
		}
		return nil
	})
	wantPrinted(t, outcome, want)
}

// A flagFiles is a directory with a file for each of some flags.
type flagFiles struct {
	t   *testing.T
	dir string
}

func (f flagFiles) write(flag string, content ...[]byte) []string {
	f.t.Helper()
	path := filepath.Join(f.dir, flag)
	if err := os.WriteFile(path, slices.Concat(content...), 0o600); err != nil {
		f.t.Fatal(err)
	}
	return []string{"--" + flag, path}
}

// certify writes the files of the flags with a prefix: a new certificate from the first authority, and all the authorities.
func (f flagFiles) certify(prefix, host string, authorities ...*testenv.Authority) []string {
	certFile, keyFile := authorities[0].Issue(host)
	var trusted [][]byte
	for _, authority := range authorities {
		trusted = append(trusted, toolRead(f.t, authority.File))
	}
	return slices.Concat(f.write(prefix+"-cert-file", toolRead(f.t, certFile)), f.write(prefix+"-key-file", toolRead(f.t, keyFile)), f.write(prefix+"-ca-cert-file", trusted...))
}

// dialTLS trusts only an authority, and shows a certificate from it.
func dialTLS(t *testing.T, port int, authority *testenv.Authority) (*harness.Client, error) {
	t.Helper()
	certificate, err := tls.LoadX509KeyPair(authority.Issue())
	if err != nil {
		t.Fatal(err)
	}
	config := &tls.Config{RootCAs: authority.Pool(), ServerName: "127.0.0.1", Certificates: []tls.Certificate{certificate}}
	client, err := (&harness.Process{Port: port, TLS: config}).Dial()
	if err == nil {
		t.Cleanup(func() { client.Close() })
		_, err = client.Do("PING")
	}
	return client, err
}

func TestSIGHUPWithNothingToReloadEndsNothing(t *testing.T) {
	t.Parallel()
	server := harness.Start(t)
	client := server.Connect()
	client.Must("ACL", "SETUSER", "app", "on", ">pw")
	for range 2 {
		reload(t, server, "reloaded")
		client.Must("BF.ADD", "f", "a")
	}
	logIn(server, "app")
	server.Stop()
}

func TestSIGHUPReloadsAllFilesOrNone(t *testing.T) {
	t.Parallel()
	files, port := flagFiles{t, t.TempDir()}, harness.Port(t)
	old, next := testenv.NewAuthority(t), testenv.NewAuthority(t)
	metrics := harness.Loopback(harness.Port(t))
	server := harness.Start(t, slices.Concat([]string{"--tls-port", strconv.Itoa(port), "--metrics-addr", metrics}, files.certify("tls", "127.0.0.1", old),
		files.write("requirepass-file", []byte("old")), files.write("aclfile", []byte("user app on >pw ~a +@all\nuser gone on >pw +ping")))...)
	app, gone := logIn(server, "app"), logIn(server, "gone")
	secure, err := dialTLS(t, port, old)
	if err == nil {
		_, err = secure.Call("AUTH", "old")
	}
	if err != nil {
		t.Fatal(err)
	}
	renew := func() {
		files.certify("tls", "127.0.0.1", next)
		files.write("requirepass-file", []byte("new\r\n"))
		files.write("aclfile", []byte("user app on >pw ~b +@all"))
	}
	check := func(authority, other *testenv.Authority, password, otherPassword, key, otherKey string) {
		t.Helper()
		_, err := dialTLS(t, port, authority)
		_, otherErr := dialTLS(t, port, other)
		if _, openErr := secure.Call("DBSIZE"); err != nil || otherErr == nil || openErr != nil {
			t.Fatalf("the right authority gets %v, the other %v, and the open connection %v", err, otherErr, openErr)
		}
		wantReplies(t, server.Connect(), "AUTH "+otherPassword+" => -WRONGPASS", "AUTH "+password+" => +OK")
		wantReplies(t, app, "EXISTS "+key+" => :0", "EXISTS "+otherKey+" => -NOPERM")
	}

	awaitMetrics(t, metrics, map[string]float64{"reload_last_ok": 1})
	for flag, bad := range map[string]string{"tls-cert-file": "", "tls-key-file": "junk", "tls-ca-cert-file": "junk", "requirepass-file": "\n", "aclfile": "user app +nosuch"} {
		renew()
		reload(t, server, files.write(flag, []byte(bad))[1])
		check(old, next, "old", "new", "a", "b")
		gone.Must("PING")
		awaitMetrics(t, metrics, map[string]float64{"reload_last_ok": 0})
	}
	renew()
	reload(t, server, "reloaded")
	check(next, old, "new", "old", "b", "a")
	wantClosed(t, gone)
	awaitMetrics(t, metrics, map[string]float64{"reload_last_ok": 1})
}

func TestSIGHUPRenewsThePeersProof(t *testing.T) {
	t.Parallel()
	old, next := testenv.NewAuthority(t), testenv.NewAuthority(t)
	for name, write := range map[string]func(f flagFiles, step int) []string{
		"secret": func(f flagFiles, step int) []string {
			return f.write("peer-secret-file", []byte([]string{groupSecret, "short", groupSecret + "2"}[step]))
		},
		"certificate": func(f flagFiles, step int) []string {
			return f.certify("peer", []string{"127.0.0.1", "127.0.0.2", "127.0.0.1"}[step], []*testenv.Authority{old, old, next}[step])
		},
	} {
		t.Run(name, func(t *testing.T) {
			files := flagFiles{t, t.TempDir()}
			g := harness.StartGroup(t, 3, slices.Concat(write(files, 0), longElectionTimeout)...)
			leader, follower, restarted := groupRoles(g)
			c := follower.Connect()
			c.Must("BF.ADD", "f", "a")

			write(files, 1)
			reload(t, leader.Server, "changed nothing")
			write(files, 2)
			if name == "secret" { // This follower has yet to open the connection on which it passes on writes.
				reload(t, restarted.Server, "peers=true")
				restarted.Connect().Must("BF.ADD", "f", "b")
			}
			for _, node := range []*harness.Node{leader, follower} {
				reload(t, node.Server, "peers=true")
				c.Must("BF.ADD", "f", "b")
			}
			// It knows only the new proof.
			restarted.Crash()
			restarted.Connect().Must("PING")
			g.Leader()
			restarted.Connect().Must("BF.ADD", "f", "c")
			groupHolds(t, g.Nodes, "f", strings.Fields("a b c"))
		})
	}
}
