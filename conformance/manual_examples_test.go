package conformance

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/manual"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

var (
	// namedFile is the first line of a block that the reader is to save.
	namedFile = regexp.MustCompile(`\A(?:#|//) (\w+\.\w+)\n`)
	// consoleCommand may go on over several lines inside double quotes.
	consoleCommand = regexp.MustCompile(`(?m)^\$ ((?:[^"\n]|"[^"]*")*)\n`)
	elapsedTime    = regexp.MustCompile(`in \d+\.\d s`)
	writtenUsers   = regexp.MustCompile(`(?s)cat > users.acl <<'EOT'\n(.*?)EOT`)
)

// A terminal runs a page's commands in one directory, against a server that stands in for the one on port 6379.
type terminal struct {
	t      *testing.T
	dir    string
	server *harness.Server
}

func newTerminal(t *testing.T, page string) terminal {
	var flags []string
	if users := writtenUsers.FindStringSubmatch(manual.Read(t, page)); users != nil {
		flags = []string{"--aclfile", toolFile(t, "users.acl", []byte(users[1]))}
	}
	return terminal{t, t.TempDir(), harness.Start(t, flags...)}
}

func (m terminal) withPort(text string) string {
	return strings.ReplaceAll(text, "6379", strconv.Itoa(m.server.Port))
}

func (m terminal) save(name, text string) {
	if err := os.WriteFile(filepath.Join(m.dir, name), []byte(m.withPort(text)), 0o600); err != nil {
		m.t.Fatal(err)
	}
}

// aliases returns shell functions for the programs that a command names.
func (m terminal) aliases(command string) string {
	functions := fmt.Sprintf("bloomd() { %q \"$@\"; }\n", m.server.Command[0])
	if strings.Contains(command, "redis-cli") {
		functions += fmt.Sprintf("redis-cli() { %q -p %d --no-raw --no-auth-warning \"$@\"; }\n", testenv.Program(m.t, "redis-cli"), m.server.Port)
	}
	if strings.HasPrefix(command, "python3 ") {
		functions += fmt.Sprintf("python3() { command %q \"$@\"; }\n", pythonWithRedis(m.t))
	}
	if strings.HasPrefix(command, "node ") {
		functions += fmt.Sprintf("ln -sfn %q node_modules; node() { %q \"$@\"; }\n", nodeModules(m.t), testenv.Program(m.t, "node"))
	}
	return functions
}

func (m terminal) want(command, output string) {
	ctx, cancel := context.WithTimeout(m.t.Context(), harness.Patience)
	defer cancel()
	shell := exec.CommandContext(ctx, testenv.Program(m.t, "bash"), "-o", "pipefail", "-c", m.aliases(command)+m.withPort(command))
	shell.Dir = m.dir
	shell.Env = append(os.Environ(), "BLOOMD_URL=redis://"+m.server.Addr(), "GORACE=atexit_sleep_ms=0")
	printed, err := shell.CombinedOutput()
	if err != nil || elapsedTime.ReplaceAllString(string(printed), "") != elapsedTime.ReplaceAllString(output, "") {
		m.t.Fatalf("$ %s\nended with %v, and printed:\n%s\nThe page shows:\n%s", command, err, printed, output)
	}
}

func (m terminal) play(console string) {
	commands, outputs := consoleCommand.FindAllStringSubmatch(console, -1), consoleCommand.Split(console, -1)
	if len(commands) == 0 || outputs[0] != "" {
		m.t.Fatalf("this block does not start with a command:\n%s", console)
	}
	for i, command := range commands {
		m.want(command[1], outputs[i+1])
	}
}

func TestManualsConsoleBlocksPrintWhatTheyShow(t *testing.T) {
	t.Parallel()
	for _, page := range manualPages(t) {
		blocks := manual.Blocks(t, page)
		if !slices.ContainsFunc(blocks, func(b manual.Block) bool { return b.Language == "console" }) {
			continue
		}
		t.Run(page, func(t *testing.T) {
			t.Parallel()
			terminal := newTerminal(t, page)
			for _, block := range blocks {
				if name := namedFile.FindStringSubmatch(block.Text); name != nil {
					terminal.save(name[1], block.Text)
				} else if block.Language == "console" {
					terminal.play(block.Text)
				}
			}
		})
	}
}

func TestManualsGoBlocksArePartsOfExamples(t *testing.T) {
	t.Parallel()
	unspaced := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	for page, source := range map[string]string{
		"README.md":       "bloom/example_test.go",
		"docs/clients.md": "server/example_test.go",
		"docs/mirror.md":  "mirror/example_test.go",
	} {
		blocks := slices.DeleteFunc(manual.Blocks(t, page), func(b manual.Block) bool { return b.Language != "go" })
		if len(blocks) == 0 {
			t.Errorf("%s has no Go", page)
		}
		for _, block := range blocks {
			if !strings.Contains(unspaced(manual.Read(t, source)), unspaced(block.Text)) {
				t.Errorf("%s lacks this block of %s:\n%s", source, page, block.Text)
			}
		}
	}
}

// Spring Data Redis is not at hand in CI, so this sends the scripts as it does.
func TestManualsScriptsForSpringAddAndLookUp(t *testing.T) {
	t.Parallel()
	scripts := map[string]string{}
	for _, match := range regexp.MustCompile(`(\w+) =\s+new DefaultRedisScript<>\("(.*)", Long`).FindAllStringSubmatch(manual.Read(t, "docs/clients.md"), -1) {
		scripts[match[1]] = match[2]
	}
	c := harness.Start(t).Connect()
	c.Want(":0\r\n", "EVAL", scripts["EXISTS"], "1", "users", "ada")
	c.Want(":1\r\n", "EVAL", scripts["ADD"], "1", "users", "ada")
	c.Want(":0\r\n", "EVAL", scripts["ADD"], "1", "users", "ada")
	c.Want(":1\r\n", "EVAL", scripts["EXISTS"], "1", "users", "ada")
}
