package conformance

import (
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

func TestToolsNeverPrintAPassword(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, "--requirepass", "right/#")
	addr, file := server.Addr(), filepath.Join(t.TempDir(), "b")
	// A parser may take what precedes a bare / ? or # for a port.
	port := strconv.Itoa(harness.Port(t))
	hides := func(args ...string) {
		if output := tool(t, args...).fails(); strings.Contains(output, "hunter2") {
			t.Errorf("%q printed the password: %s", args, output)
		}
	}
	for _, url := range []string{
		"redis://:hunter2@" + addr, "redis://hunter2@" + addr, "redis://me:hunter2@" + addr + "/x", "redis://:hunter2@" + addr + "?nope=1",
		"redis://:hunter2/x@" + addr, "redis://:" + port + "/hunter2@" + addr, "redis://:" + port + "?hunter2@" + addr, "redis://:" + port + "#hunter2@" + addr,
		"redis://:hunter2%@" + addr, "redis://:hunter2", "redis:/:hunter2@" + addr, "reddis://:hunter2@" + addr, ":hunter2@" + addr,
		`redis://:hunter2"@` + addr, "unix://:" + port + "/hunter2@" + file,
		"redis://:hunter2@" + harness.Loopback(harness.Port(t)) + "?dialer_retries=1",
	} {
		for _, args := range [][]string{{"copy", url, file}, {"list", url}, {"load", "--url", url, "key"}, {"copy", file, file, url}} {
			hides(args...)
		}
	}
	hides("load", "key", `--capacity=redis://:hunter2"@`+addr)
	hides("load", "key", "--password", "-hunter2")
	hides("copy", file, file, "--source-password", "-hunter2")
	hides("copy", file, file, "--destination-password", "unquoted", "hunter2")
	tool(t, "load", "--url", "redis://"+addr, "redis://:hunter2@"+addr).fails("goes after --url")

	tool(t, "load", "--url", "redis://:right%2F%23@"+addr, "a").reading(strings.NewReader("x")).succeeds()
	tool(t, "load", "b").reading(strings.NewReader("x")).withEnv("BLOOMD_URL=redis://"+addr, "BLOOMD_PASSWORD=right/#").succeeds()
	tool(t, "copy", "redis://"+addr, file).withEnv("BLOOMD_SOURCE_PASSWORD=right/#").succeeds("copied 2 filters")
	tool(t, "copy", file, "redis://"+addr+"/1").withEnv("BLOOMD_DESTINATION_PASSWORD=right/#").succeeds("copied 2 filters")
}

func TestToolsRefuseFlagsThatWouldBeIgnored(t *testing.T) {
	t.Parallel()
	url, _ := toolServer(t)
	file := filepath.Join(t.TempDir(), "b")
	tool(t, "load", "--url", url, "--cacert", "ca.pem", "f").fails("need a rediss:// URL")
	tool(t, "copy", url, file, "--cacert", "ca.pem").fails("need a rediss:// URL")
	tool(t, "copy", url, file, "--match", "").fails("--match is empty")
}

func TestCopySaysWhenANameDoesNotCompress(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	c.Must("BF.ADD", "f", "ada")
	for name, want := range map[string]int{"a.xz": 1, "a.zip": 1, "a.bz2": 1, "a.lz4": 1, "a.gzip": 1, "a.zstd": 0, "a.zip.zst": 0} {
		said := tool(t, "copy", url, filepath.Join(t.TempDir(), name)).succeeds()
		if strings.Count(said, "will not be compressed") != want {
			t.Errorf("%s: want the note %d times, got %q", name, want, said)
		}
	}
}

func TestToolsReachAServerOverTLSAndAUnixSocket(t *testing.T) {
	t.Parallel()
	authority, port := testenv.NewAuthority(t), harness.Port(t)
	certificate, key := authority.Issue("127.0.0.1")
	clientCertificate, clientKey := authority.Issue()
	socket := testenv.SocketPath(t)
	_, c := toolServer(t, "--unixsocket", socket, "--tls-port", strconv.Itoa(port),
		"--tls-cert-file", certificate, "--tls-key-file", key, "--tls-ca-cert-file", authority.File)
	secure := "rediss://" + harness.Loopback(port)
	trusting := []string{"--cacert", authority.File, "--client-cert", clientCertificate, "--client-key", clientKey}

	tool(t, "load", "--url", secure+"?dialer_retries=1", "f").fails("certificate")
	tool(t, "list", "redis://"+harness.Loopback(port)).fails("start the URL with rediss://")
	tool(t, append([]string{"load", "--url", secure, "f"}, trusting...)...).reading(strings.NewReader("a")).succeeds()
	tool(t, append([]string{"copy", secure, "unix://" + socket + "?db=2"}, trusting...)...).succeeds("copied 1 filter ")
	c.Must("SELECT", "2")
	c.Holds("f", []string{"a"})
}

func TestToolsKeepAServersTextFromTheTerminal(t *testing.T) {
	t.Parallel()
	url, _ := toolServer(t)
	noisy := toolProxy(t, url, func(args []string) harness.Reply {
		if args[0] == "BF.INSERT" {
			return "-ERR \x1b[2Jboo\r\n"
		}
		return ""
	})
	if output := tool(t, "load", "--url", noisy, "f").reading(strings.NewReader("a\n")).fails("boo"); strings.Contains(output, "\x1b") {
		t.Errorf("an escape sequence got through: %q", output)
	}
}
