package conformance

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

// runProgram runs a program that must succeed, and returns all that it printed.
func runProgram(t *testing.T, input, program string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*harness.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, testenv.Program(t, program), args...)
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, out)
	}
	return string(out)
}

// runRedisTool runs redis-cli or redis-benchmark against addr.
func runRedisTool(t *testing.T, addr, input, program string, args ...string) string {
	t.Helper()
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		t.Fatal(err)
	}
	return runProgram(t, input, program, slices.Concat([]string{"-h", host, "-p", port}, args)...)
}

// pythonWithRedis returns a Python that has redis-py: BLOOMD_TEST_PYTHON, or else python3.
func pythonWithRedis(t *testing.T) string {
	t.Helper()
	python := os.Getenv("BLOOMD_TEST_PYTHON")
	if python == "" {
		python = "python3"
	}
	if exec.Command(python, "-c", "import importlib.util as u; exit(not u.find_spec('redis'))").Run() != nil {
		testenv.Missing(t, "redis-py (in python3, or in the Python that BLOOMD_TEST_PYTHON names)")
	}
	return python
}

func wantPrinted(t *testing.T, printed string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(printed, part) {
			t.Errorf("%q is missing from:\n%s", part, printed)
		}
	}
}

func TestRedisCLIRunsCommands(t *testing.T) {
	addr := target(t)
	script := "BF.RESERVE f 0.001 100\nBF.ADD f \"a b\"\nBF.MEXISTS f \"a b\" c\nBF.RESERVE f 0.1 5\n"
	for protocol, want := range map[string]string{
		"-2": "OK\n(integer) 1\n1) (integer) 1\n2) (integer) 0\n(error) ERR item exists\n",
		"-3": "OK\n(true)\n1) (true)\n2) (false)\n(error) ERR item exists\n",
	} {
		harness.Connect(t, addr).Must("FLUSHALL")
		if got := runRedisTool(t, addr, script, "redis-cli", protocol, "--no-raw"); got != want {
			t.Errorf("redis-cli %s printed %q, want %q", protocol, got, want)
		}
	}
}

func TestRedisCLIHelpComesFromTheServer(t *testing.T) {
	printed := runRedisTool(t, target(t), "help BF.RESERVE\n", "redis-cli")
	wantPrinted(t, strings.ToLower(printed), "bf.reserve", "error_rate", "capacity", "nonscaling", "summary")
}

func TestRedisCLIScansAndSizesKeys(t *testing.T) {
	addr := target(t)
	session := harness.Connect(t, addr)
	keys := harness.Items("small:", 300)
	for _, key := range keys {
		session.Must("BF.ADD", key, "item")
	}
	session.Must("BF.RESERVE", "largest", "0.01", "100000")

	scanned := strings.Fields(runRedisTool(t, addr, "", "redis-cli", "--scan", "--pattern", "small:*"))
	slices.Sort(scanned)
	slices.Sort(keys)
	if !slices.Equal(slices.Compact(scanned), keys) {
		t.Errorf("--scan printed %q", scanned)
	}
	wantPrinted(t, runRedisTool(t, addr, "", "redis-cli", "--memkeys"), "Sampled 301 keys", `found "largest" has`, "301 MBbloom--s")
}

func TestRedisCLIPipesInlineCommands(t *testing.T) {
	addr := target(t)
	printed := runRedisTool(t, addr, "BF.ADD f one\r\nBF.MADD f two \"and three\"\n", "redis-cli", "--pipe")
	wantPrinted(t, printed, "errors: 0, replies: 2")
	harness.Connect(t, addr).Holds("f", []string{"one", "two", "and three"})
}

func TestAMillionPipedItemsSurviveARestart(t *testing.T) {
	count := 1_000_000
	if testing.Short() {
		count = 100_000
	}
	server := harness.Start(t)
	items := harness.Items("user:", count)
	var commands []byte
	for _, item := range items {
		commands = harness.AppendCommand(commands, "BF.ADD", "users", item)
	}
	printed := runRedisTool(t, server.Addr(), string(commands), "redis-cli", "--pipe")
	wantPrinted(t, printed, fmt.Sprintf("errors: 0, replies: %d", count))
	info := server.Connect().Must("BF.INFO", "users")

	server.Restart()
	session := server.Connect()
	session.Holds("users", items)
	session.Want(info, "BF.INFO", "users")
	if wrong := session.Found("users", harness.Items("stranger:", 100_000)); wrong > 1100 {
		t.Errorf("%d of 100,000 strangers pass a filter of error rate 0.01", wrong)
	}
}

func TestRedisBenchmarkRunsWithoutWarnings(t *testing.T) {
	addr := target(t)
	printed := runRedisTool(t, addr, "", "redis-benchmark", "-q", "-n", "8000", "-P", "16", "-r", "500", "BF.ADD", "f", "__rand_int__")
	wantPrinted(t, printed, "requests per second")
	if strings.Contains(printed, "WARNING") || strings.Contains(printed, "ERROR") {
		t.Errorf("redis-benchmark complained:\n%s", printed)
	}
	if count := harness.Connect(t, addr).Must("BF.CARD", "f").Int(); count < 470 || count > 500 {
		t.Errorf("8,000 adds of 500 different items left %d", count)
	}
}

func TestRedisPy(t *testing.T) {
	python := pythonWithRedis(t)
	for _, protocol := range []string{"default", "3"} {
		t.Run(protocol, func(t *testing.T) {
			wantPrinted(t, runProgram(t, "", python, "testdata/redis_py.py", "redis://"+target(t), protocol), "passed")
		})
	}
}

// nodeModules returns the directory in which the Node clients are installed.
func nodeModules(t *testing.T) string {
	t.Helper()
	dir, err := filepath.Abs("testdata/node/node_modules")
	if err == nil {
		_, err = os.Stat(dir)
	}
	if err != nil {
		testenv.Missing(t, "node-redis and ioredis (npm ci --prefix conformance/testdata/node)")
	}
	return dir
}

func TestNodeClients(t *testing.T) {
	nodeModules(t)
	for module, script := range map[string]string{"redis": "node-redis.js", "redis5": "node-redis.js", "ioredis": "ioredis.js", "ioredis5": "ioredis.js"} {
		t.Run(module, func(t *testing.T) {
			wantPrinted(t, runProgram(t, "", "node", "testdata/node/"+script, "redis://"+target(t), module), "passed")
		})
	}
}
