package commands_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/server"
)

// A step is a line of a script: [client:] request => reply. The reply has a
// space for each CRLF, and … for any text.
type step struct {
	line            int
	client, request string
	reply           string
}

var stepLine = regexp.MustCompile(`^(?:(\w): )?(.*?) ?=> (.*)$`)

func readScript(t *testing.T, path string) (steps []step) {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for i, line := range strings.Split(string(text), "\n") {
		if parts := stepLine.FindStringSubmatch(line); parts != nil {
			steps = append(steps, step{i + 1, parts[1], parts[2], parts[3]})
		} else if line != "" && line[0] != '#' {
			t.Fatalf("%s:%d is not a step", path, i+1)
		}
	}
	return steps
}

func (s step) check(t *testing.T, client *harness.Session) {
	t.Helper()
	reply, err := client.Receive()
	if err != nil {
		t.Fatalf("line %d: %v", s.line, err)
	}
	got := strings.TrimSpace(strings.ReplaceAll(string(reply), "\r\n", " "))
	if !regexp.MustCompile(`(?s)^` + strings.ReplaceAll(regexp.QuoteMeta(s.reply), "…", ".*") + `$`).MatchString(got) {
		t.Errorf("line %d: %s\n got %s\nwant %s", s.line, s.request, got, s.reply)
	}
}

func send(t *testing.T, client *harness.Session, steps ...step) {
	t.Helper()
	var lines strings.Builder
	for _, s := range steps {
		if s.request != "" {
			lines.WriteString(s.request + "\r\n")
		}
	}
	if _, err := client.Write([]byte(lines.String())); err != nil {
		t.Fatal(err)
	}
}

// play runs steps in turn. If pipelined, it sends each client's consecutive requests together.
func play(t *testing.T, addr string, steps []step, pipelined bool) {
	clients := map[string]*harness.Session{}
	for len(steps) > 0 {
		name, n := steps[0].client, 1
		if clients[name] == nil {
			clients[name] = harness.Connect(t, addr)
		}
		if pipelined && steps[0].request != "" {
			n = slices.IndexFunc(slices.Concat(steps, []step{{}}), func(s step) bool { return s.client != name || s.request == "" })
		}
		send(t, clients[name], steps[:n]...)
		for _, s := range steps[:n] {
			s.check(t, clients[name])
		}
		steps = steps[n:]
	}
}

func eachScript(t *testing.T, pattern string, run func(*testing.T, []step)) {
	paths, err := filepath.Glob(filepath.Join("testdata", pattern))
	if err != nil || len(paths) == 0 {
		t.Fatalf("no scripts match %s (%v)", pattern, err)
	}
	for _, path := range paths {
		t.Run(filepath.ToSlash(path), func(t *testing.T) { run(t, readScript(t, path)) })
	}
}

func startServer(t *testing.T) string {
	t.Helper()
	s, err := server.Start(server.Config{Addr: "127.0.0.1:0", InMemory: true, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	return s.Addr()
}

func TestScriptsOneRequestAtATime(t *testing.T) {
	eachScript(t, "*/*.txt", func(t *testing.T, steps []step) { play(t, startServer(t), steps, false) })
}

func TestScriptsInPipelines(t *testing.T) {
	eachScript(t, "*/*.txt", func(t *testing.T, steps []step) { play(t, startServer(t), steps, true) })
}

// This checks the scripts, not bloomd.
func TestScriptsAgreeWithRedisBloom(t *testing.T) {
	eachScript(t, "as-redis/*.txt", func(t *testing.T, steps []step) { play(t, harness.StartRedisBloom(t).Addr(), steps, false) })
}
