package server

import (
	"crypto/tls"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/bloomd-io/bloomd/internal/budget"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

func wantStartError(t *testing.T, config Config, text string) {
	t.Helper()
	config.Logger = slog.New(slog.DiscardHandler)
	s, err := Start(config)
	if err == nil {
		s.Close()
	}
	if err == nil || !strings.Contains(err.Error(), text) || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v, want one line with %q", err, text)
	}
}

func TestTheDefaultsAreSafe(t *testing.T) {
	config, err := Config{}.complete()
	if err != nil || config.Addr != "127.0.0.1:6379" || config.AppendFsync != "always" || config.InMemory || config.Dir != "bloomd-data" {
		t.Errorf("got %+v, %v", config, err)
	}
	if config.MaxMemory <= 0 || config.MaxMemory >= budget.ProcessLimit() || config.Limits.Clients >= fileLimit() {
		t.Errorf("%d of %d bytes, and %d clients on %d files", config.MaxMemory, budget.ProcessLimit(), config.Limits.Clients, fileLimit())
	}
}

func TestABadConfigurationIsRefused(t *testing.T) {
	security, _ := testTLS()
	for text, config := range map[string]Config{
		"always or everysec":   {AppendFsync: "no"},
		"a limit is negative":  {Limits: Limits{Bulk: -1}},
		"password is longer":   {Password: strings.Repeat("p", 20_000)},
		"needs a certificate":  {TLSAddr: "127.0.0.1:0"},
		"no TLS address":       {TLS: security},
		"error rate must be":   {Defaults: Defaults{ErrorRate: 2}},
		"listen on 127.0.0.1:": {MetricsAddr: "127.0.0.1"},
	} {
		config.Addr, config.InMemory = "127.0.0.1:0", true
		wantStartError(t, config, text)
	}
}

func TestAPortOrDirectoryInUseIsOneClearLine(t *testing.T) {
	dir, untouched := t.TempDir(), filepath.Join(t.TempDir(), "data")
	first := start(t, Config{Dir: dir})
	wantStartError(t, Config{Addr: first.Addr(), Dir: untouched}, "cannot listen on "+first.Addr()+": ")
	if _, err := os.Stat(untouched); err == nil {
		t.Error("a server that could not listen made its directory")
	}

	addr := harness.Loopback(harness.Port(t))
	for range 2 { // the second time shows that the port was given back
		wantStartError(t, Config{Addr: addr, Dir: dir}, dir)
	}
}

// mayListen reports whether a listener beyond loopback would be allowed, and opens none.
func mayListen(config Config, kind transport) bool {
	config.Logger = slog.New(slog.DiscardHandler)
	_, err := config.openUsers([]endpoint{{TCPAddr: &net.TCPAddr{IP: net.IPv4zero}, transport: kind}})
	return err == nil
}

func TestOnlyAGuardedListenerMayGoBeyondLoopback(t *testing.T) {
	asking, demanding := &tls.Config{ClientAuth: tls.VerifyClientCertIfGiven}, &tls.Config{ClientAuth: tls.RequireAndVerifyClientCert}
	for _, c := range []struct {
		config Config
		kind   transport
		want   bool
	}{
		{Config{}, plainTCP, false},
		{Config{Password: "p"}, plainTCP, true},
		{Config{Unprotected: true}, plainTCP, true},
		{Config{TLS: demanding}, plainTCP, false},
		{Config{TLS: demanding}, secureTCP, true},
		{Config{TLS: asking}, secureTCP, false},
	} {
		if got := mayListen(c.config, c.kind); got != c.want {
			t.Errorf("%s with %+v: got %t", c.kind, c.config, got)
		}
	}
	for _, addr := range []string{":0", "0.0.0.0:0", "[::]:0", "127.0.0.1:0,0.0.0.0:0"} {
		wantStartError(t, Config{Addr: addr, InMemory: true}, "refusing to listen")
	}
}

func TestAUnixSocketIsPrivateAndReplacesOnlyADeadOne(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no permission bits")
	}
	path := testenv.SocketPath(t)
	if err := os.WriteFile(path, []byte("precious"), 0o600); err != nil {
		t.Fatal(err)
	}
	wantStartError(t, Config{UnixSocket: path, InMemory: true}, "cannot listen on "+path)
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	dead, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		t.Fatal(err)
	}
	dead.SetUnlinkOnClose(false)
	dead.Close()

	s := start(t, Config{UnixSocket: path})
	wantStartError(t, Config{UnixSocket: path, InMemory: true}, "cannot listen on "+path)
	if info, err := os.Stat(path); err != nil || info.Mode() != fs.ModeSocket|0o700 {
		t.Errorf("got %v, %v", info, err)
	}
	s.Close()
	if _, err := os.Stat(path); err == nil {
		t.Error("the socket outlived the server")
	}
}

func TestShutdownEndsItsConnectionOnceTheDirectoryIsFree(t *testing.T) {
	dir := t.TempDir()
	for i, request := range []string{"SHUTDOWN", "SHUTDOWN NOSAVE", "SHUTDOWN SAVE NOW"} {
		s := start(t, Config{Dir: dir})
		client, idle := caller{harness.Connect(t, s.Addr()).Client, t}, caller{harness.Connect(t, s.Addr()).Client, t}
		idle.ask("BF.CARD f", ":"+strconv.Itoa(i))
		client.write("BF.ADD f " + strconv.Itoa(i) + "\r\n" + request + "\r\nBF.ADD f late\r\n")
		client.expect(":1")
		client.expectEnd()
		select {
		case <-s.Done():
		default:
			t.Fatalf("%s was answered before the server had stopped", request)
		}
		idle.expectEnd()
	}
}

func TestSnapshotsAndTheSyncModeShowInInfo(t *testing.T) {
	client := harness.Connect(t, start(t, Config{Dir: t.TempDir(), AppendFsync: "everysec"}).Addr())
	wantInfo := func(name, want string) {
		t.Helper()
		harness.Eventually(t, func() error {
			info, err := client.Info()
			if err == nil && info[name] != want {
				err = fmt.Errorf("%s is %q, not %q", name, info[name], want)
			}
			return err
		})
	}
	wantInfo("appendfsync", "everysec")
	client.Must("CONFIG", "SET", "appendfsync", "always")
	wantInfo("appendfsync", "always")

	client.Must("BF.ADD", "f", "a")
	client.Want("+OK\r\n", "SAVE")
	wantInfo("rdb_saves", "1")
	wantInfo("journal_unsaved_bytes", "0")
	client.Must("BF.ADD", "f", "b")
	client.Want("+Background saving started\r\n", "BGSAVE")
	wantInfo("rdb_saves", "2")
	wantInfo("rdb_last_save_time", client.Must("LASTSAVE").Text())
}

func get(t *testing.T, url string) string {
	t.Helper()
	response, err := http.Get(url)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s, %v", url, response.Status, err)
	}
	return string(body)
}

func TestMetricsFollowTheTrafficAndAreDocumented(t *testing.T) {
	s := start(t, Config{Dir: t.TempDir(), MetricsAddr: "127.0.0.1:0", Version: "v1"})
	client := harness.Connect(t, s.Addr())
	client.Must("BF.MADD", "secret-key", "a", "b")
	client.Must("BF.MEXISTS", "secret-key", "a", "y", "z")
	client.Refused("unknown command", "secret-command")
	client.Must("SAVE")

	page := get(t, "http://"+s.MetricsAddr()+"/metrics")
	for _, line := range []string{
		`build_info{version="v1"} 1`, `commands_total{command="bf.madd"} 1`, `command_duration_seconds_bucket{command="bf.mexists",le="+Inf"} 1`,
		`lookups_total{result="hit"} 1`, `lookups_total{result="miss"} 2`, `adds_total{result="new"} 2`, `error_replies_total 1`,
		`connected_clients 1`, `keys{db="0"} 1`, `journal_writable 1`, `snapshots_total 1`,
	} {
		if !strings.Contains(page, "\nbloomd_"+line+"\n") {
			t.Errorf("bloomd_%s is missing", line)
		}
	}
	if strings.Contains(page, "secret") {
		t.Error("a client's text is in the metrics")
	}
	if problems, err := promlint.New(strings.NewReader(page)).Lint(); err != nil || len(problems) > 0 {
		t.Errorf("%v, %v", problems, err)
	}
	manual, err := os.ReadFile("../docs/monitoring.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range regexp.MustCompile(`# TYPE (bloomd_\w+)`).FindAllStringSubmatch(page, -1) {
		if !strings.Contains(string(manual), "`"+name[1]+"`") {
			t.Errorf("docs/monitoring.md lacks %s", name[1])
		}
	}
	if health := get(t, "http://"+s.MetricsAddr()+"/healthz"); health != "ok\n" {
		t.Errorf("health is %q", health)
	}
}

func TestTenThousandIdleConnectionsCostUnder200MB(t *testing.T) {
	const connections = 10_000
	if runtime.GOOS != "linux" || harness.Race() {
		t.Skip("this test needs Linux, and no race detector")
	}
	if files := connections + reservedFiles + 1; fileLimit() < files {
		testenv.Missing(t, fmt.Sprintf("a limit of %d open files", files))
	}
	s := harness.Start(t, "--in-memory")
	resident := func() int64 {
		bytes := s.Connect().Figure("used_memory_rss")
		if bytes == 0 {
			t.Fatal("INFO has no resident size")
		}
		return bytes
	}
	before := resident()
	for i := range connections {
		// Each has been used, so that its goroutine's stack has grown.
		client := caller{s.Connect().Client, t}
		client.write(fmt.Sprintf("HELLO 3\r\nBF.ADD f %[1]d\r\nBF.MEXISTS f %[1]d other\r\n", i))
		client.expect("%", "#", "*2\r\n#t")
	}
	cost := resident() - before
	if t.Logf("%d MB", cost/1e6); cost > 200e6 {
		t.Fail()
	}
}
