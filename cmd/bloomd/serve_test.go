package main

import (
	"crypto/tls"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
	"github.com/bloomd-io/bloomd/server"
)

func serveConfig(args ...string) (server.Config, error) {
	var line commandLine
	if _, err := newParser(&line).Parse(args); err != nil {
		return server.Config{}, hidePassword(err, args)
	}
	return line.Serve.config()
}

func mustServeConfig(t *testing.T, args ...string) server.Config {
	t.Helper()
	config, err := serveConfig(args...)
	if err != nil {
		t.Fatal(err)
	}
	return config
}

func fileWith(t *testing.T, content string) string {
	return testenv.WriteFile(t, "file", []byte(content))
}

func TestServeIsTheDefaultCommandAndStaysOnLoopback(t *testing.T) {
	c := mustServeConfig(t)
	if c.Addr != "127.0.0.1:6379" || c.Dir != "bloomd-data" || c.AppendFsync != "always" || c.Unprotected || c.InMemory || c.MaxMemory != 0 {
		t.Errorf("got %+v", c)
	}
}

func TestFlagsWinOverVariables(t *testing.T) {
	t.Setenv("BLOOMD_PORT", "7000")
	t.Setenv("BLOOMD_MAXMEMORY", "256Mi")
	t.Setenv("BLOOMD_REQUIREPASS", "from the environment")
	c := mustServeConfig(t, "--port", "7001", "--bind", "127.0.0.1 ::1,127.0.0.2", "--unixsocketperm", "770", "--bf-expansion-factor", "0")
	if c.Addr != "127.0.0.1:7001,[::1]:7001,127.0.0.2:7001" || c.MaxMemory != 256<<20 || c.Password != "from the environment" ||
		c.UnixSocketMode != 0o770 || !c.Defaults.NonScaling {
		t.Errorf("got %+v", c)
	}
	if c := mustServeConfig(t, "serve", "--maxmemory", "0"); c.MaxMemory >= 0 {
		t.Errorf("no limit became %d", c.MaxMemory)
	}
}

func TestAccidentalVariablesAreIgnored(t *testing.T) {
	t.Setenv("BLOOMD_PORT", "tcp://127.0.0.1:7000")
	t.Setenv("BLOOMD_MAXMEMORY", "")
	t.Setenv("BLOOMD_DIR", "kept")
	dropAccidentalVariables()
	if c := mustServeConfig(t); c.Addr != "127.0.0.1:6379" || c.MaxMemory != 0 || c.Dir != "kept" {
		t.Errorf("got %+v", c)
	}
}

func TestASecretFileGivesWhatWasTyped(t *testing.T) {
	for _, content := range []string{
		"ä b", "ä b\n", "ä b \r\n", "\ufeffä b\r\n\r\n", "\n\tä b\u00a0\u200b\n",
		"\xff\xfe\xe4\x00 \x00b\x00 \x00\r\x00\n\x00", "\xfe\xff\x00\xe4\x00 \x00b",
	} {
		file := fileWith(t, content)
		if c := mustServeConfig(t, "--requirepass-file", file, "--peer-secret-file", file); c.Password != "ä b" || c.Group.Secret != "ä b" {
			t.Errorf("%q became %q and %q", content, c.Password, c.Group.Secret)
		}
	}
}

func TestASecretFileThatIsUnclearIsRefused(t *testing.T) {
	for content, want := range map[string]string{
		"": "empty", "   \n": "blank", "\xff\xfe \x00": "blank", "hunter2\nhunter3": "several lines",
		"h\x00u\x00": "save it as UTF-8", "hunter2\xe4": "save it as UTF-8",
	} {
		for _, flag := range []string{"--requirepass-file", "--peer-secret-file"} {
			if _, err := serveConfig(flag, fileWith(t, content)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter") {
				t.Errorf("%s with %q: got %v, want %q", flag, content, err, want)
			}
		}
	}
}

func TestBadFlagsGetAClearErrorWithoutTheSecret(t *testing.T) {
	cert, key := testenv.NewAuthority(t).Issue("127.0.0.1")
	withTLS := func(more ...string) []string {
		return append([]string{"--tls-port", "7000", "--tls-cert-file", cert, "--tls-key-file", key}, more...)
	}
	for text, args := range map[string][]string{
		"--port":                    {"--port", "70000"},
		"such as 256mb":             {"--maxmemory", "plenty"},
		"octal":                     {"--unixsocketperm", "999"},
		"--appendfsync":             {"--appendfsync", "no"},
		"nothing to listen on":      {"--port", "0"},
		"must be above 0":           {"--bf-error-rate", "0"},
		"--dir is empty":            {"--dir", ""},
		"give either":               {"--requirepass", "hunter2", "--requirepass-file", "file"},
		"needs quotes":              {"--requirepass", "my", "hunter2"},
		"write --requirepass=":      {"--requirepass", "-hunter2"},
		"TLS needs --tls-port":      {"--tls-cert-file", cert, "--tls-key-file", key},
		"needs --tls-ca-cert-file":  withTLS("--tls-auth-clients", "yes"),
		"holds no certificate":      withTLS("--tls-ca-cert-file", key),
		"loading the certificate /": withTLS("--tls-key-file", cert),
	} {
		if _, err := serveConfig(args...); err == nil || !strings.Contains(err.Error(), text) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q", args, err, text)
		}
	}
}

func TestClientCertificatesAreCheckedAsTheFlagsSay(t *testing.T) {
	authority := testenv.NewAuthority(t)
	cert, key := authority.Issue("127.0.0.1")
	roots := authority.Pool()
	clients := map[string][]tls.Certificate{"anonymous": nil}
	for name, issuer := range map[string]*testenv.Authority{"known": authority, "foreign": testenv.NewAuthority(t)} {
		certificate, err := tls.LoadX509KeyPair(issuer.Issue())
		if err != nil {
			t.Fatal(err)
		}
		clients[name] = []tls.Certificate{certificate}
	}

	for mode, admitted := range map[string]string{"": "known", "yes": "known", "optional": "known anonymous", "no": "known anonymous foreign"} {
		config := mustServeConfig(t, "--in-memory", "--port", "0", "--tls-port", strconv.Itoa(harness.Port(t)),
			"--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", authority.File, "--tls-auth-clients="+mode)
		config.Logger = slog.New(slog.DiscardHandler)
		s, err := server.Start(config)
		if err != nil {
			t.Fatal(err)
		}
		for name, certificates := range clients {
			conn, err := tls.Dial("tcp", s.TLSAddr(), &tls.Config{RootCAs: roots, Certificates: certificates})
			if err == nil {
				_, err = harness.NewClient(conn).Call("PING")
				conn.Close()
			}
			if (err == nil) != strings.Contains(admitted, name) {
				t.Errorf("--tls-auth-clients=%s and the %s client: %v", mode, name, err)
			}
		}
		if s.Close() != nil || s.Addr() != "" {
			t.Errorf("plain TCP was served on %q, or Close failed", s.Addr())
		}
	}
}

func TestEveryServerFlagHasAVariableAndIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	flags := newParser(new(commandLine)).Model.DefaultCmd.Flags
	for _, flag := range flags {
		if want := "BLOOMD_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_")); len(flag.Envs) != 1 || flag.Envs[0] != want {
			t.Errorf("--%s has the variables %q, not %s", flag.Name, flag.Envs, want)
		}
		if !strings.Contains(string(page), "\n| `--"+flag.Name+"` |") {
			t.Errorf("docs/configuration.md has no row for --%s", flag.Name)
		}
	}
	if rows := strings.Count(string(page), "\n| `--"); rows != len(flags) {
		t.Errorf("docs/configuration.md has %d rows for %d flags", rows, len(flags))
	}
}
