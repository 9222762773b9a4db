package conformance

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/tidwall/redcon"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

// A toolRun is one run of bloomd copy or bloomd load.
type toolRun struct {
	*exec.Cmd
	t      *testing.T
	output bytes.Buffer
}

func tool(t *testing.T, args ...string) *toolRun {
	t.Helper()
	program, err := harness.Binary()
	if err != nil {
		t.Fatal(err)
	}
	r := &toolRun{Cmd: exec.CommandContext(t.Context(), program, args...), t: t}
	r.Dir, r.Stdout, r.Stderr = t.TempDir(), &r.output, &r.output
	r.Env = []string{"GORACE=atexit_sleep_ms=0"}
	return r
}

func (r *toolRun) reading(input io.Reader) *toolRun {
	r.Stdin = input
	return r
}

// writing keeps standard output apart from the rest.
func (r *toolRun) writing(output io.Writer) *toolRun {
	r.Stdout = output
	return r
}

func (r *toolRun) withEnv(settings ...string) *toolRun {
	r.Env = append(r.Env, settings...)
	return r
}

func (r *toolRun) start() *toolRun {
	r.t.Helper()
	if err := r.Start(); err != nil {
		r.t.Fatal(err)
	}
	return r
}

// succeeds runs the tool to its end, and wants status 0 and each of the texts in its output.
func (r *toolRun) succeeds(texts ...string) string {
	r.t.Helper()
	return r.ends(true, texts)
}

// fails is succeeds for a run that must report an error.
func (r *toolRun) fails(texts ...string) string {
	r.t.Helper()
	return r.ends(false, texts)
}

func (r *toolRun) ends(well bool, texts []string) string {
	r.t.Helper()
	if r.Process == nil {
		r.start()
	}
	err := r.Wait()
	output := r.output.String()
	if (err == nil) != well || strings.Contains(output, "goroutine ") {
		r.t.Fatalf("%q ended with %v:\n%s", r.Args[1:], err, output)
	}
	for _, text := range texts {
		if !strings.Contains(output, text) {
			r.t.Fatalf("%q did not say %q:\n%s", r.Args[1:], text, output)
		}
	}
	return output
}

// toolServer starts a server and returns its URL and a connection.
func toolServer(t *testing.T, flags ...string) (string, *harness.Session) {
	t.Helper()
	server := harness.Start(t, append(flags, "--appendfsync=everysec")...)
	return server.URL(), server.Connect()
}

var toolFile, toolRead = testenv.WriteFile, testenv.ReadFile

// toolProxy stands before a server and returns its own URL. intercept sees each command
// first, in upper case as far as its name goes. It may answer it, or return "" to pass it on.
func toolProxy(t *testing.T, url string, intercept func(args []string) harness.Reply) string {
	t.Helper()
	listener, err := net.Listen("tcp", harness.Loopback(0))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go toolRelay(conn, strings.TrimPrefix(url, "redis://"), intercept)
		}
	}()
	return "redis://" + listener.Addr().String()
}

// toolHangUp is an answer of toolProxy's that closes the connection.
const toolHangUp harness.Reply = "hang up"

func toolRelay(conn net.Conn, addr string, intercept func([]string) harness.Reply) {
	defer conn.Close()
	server, err := harness.Dial(addr)
	if err != nil {
		return
	}
	defer server.Close()
	for commands := redcon.NewReader(conn); err == nil; {
		var command redcon.Command
		if command, err = commands.ReadCommand(); err != nil {
			return
		}
		args := []string{strings.ToUpper(string(command.Args[0]))}
		for _, arg := range command.Args[1:] {
			args = append(args, string(arg))
		}
		reply := intercept(args)
		switch reply {
		case toolHangUp:
			return
		case "":
			reply, err = server.Do(args...)
		}
		_, writeErr := io.WriteString(conn, string(reply))
		err = errors.Join(err, writeErr)
	}
}

func TestToolsNeverPrintAPassword(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, "--requirepass", "right/#")
	addr, file := server.Addr(), filepath.Join(t.TempDir(), "b")
	hides := func(args ...string) {
		if output := tool(t, args...).fails(); strings.Contains(output, "hunter2") {
			t.Errorf("%q printed the password: %s", args, output)
		}
	}
	for _, url := range []string{
		"redis://:hunter2@" + addr, "redis://hunter2@" + addr, "redis://me:hunter2@" + addr + "/x", "redis://:hunter2@" + addr + "?nope=1",
		"redis://:hunter2/x@" + addr, "redis://:1/hunter2@" + addr, "redis://:1?hunter2@" + addr, "redis://:1#hunter2@" + addr,
		"redis://:hunter2%@" + addr, "redis://:hunter2", "redis:/:hunter2@" + addr, "reddis://:hunter2@" + addr, ":hunter2@" + addr,
		`redis://:hunter2"@` + addr, "unix://:1/hunter2@" + file,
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
