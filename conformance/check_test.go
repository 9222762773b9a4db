package conformance

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

func asLines(items []string) string { return strings.Join(items, "\n") + "\n" }

func TestCheckSplitsItsInputInOrder(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	all := harness.Items("item", 120_000)
	var held, others []string
	for i, item := range all {
		if i%3 == 0 || i%7 == 0 {
			held = append(held, item)
		} else {
			others = append(others, item)
		}
	}
	c.Must("BF.RESERVE", "f", "1e-12", "10000")
	c.Add("f", held)
	list, saved := toolFile(t, "list", []byte(asLines(all))), filepath.Join(t.TempDir(), "f.bloom")
	tool(t, "copy", url, saved, "--key", "f").succeeds()
	packed := toolFile(t, "f.bloom.gz", gzipped(t, toolRead(t, saved)))
	for _, filter := range [][]string{{"check", "--url", url, "f"}, {"check", "--filter", saved}, {"check", "--filter", packed}} {
		tool(t, append(filter, list)...).prints(asLines(held), 0)
		tool(t, append(filter, "--absent")...).given(asLines(all)).prints(asLines(others), 0)
	}
}

func TestCheckReadsAsLoadDoes(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	c.Must("BF.INSERT", "f", "ERROR", "1e-12", "ITEMS", "ada", "bob ", "a\nb", "é")
	check := func(input string, flags ...string) *toolRun {
		return tool(t, append([]string{"check", "--url", url, "f"}, flags...)...).given(input)
	}
	check("\uFEFF ada\r\n\r\nbob\r\nbob ").prints(" ada\nbob \n", 0)
	check(" ada\nbob \n", "--exact", "--absent").prints(" ada\n", 0)
	check(" ada\nbob \n", "--trim", "--absent").prints("bob \n", 0)
	check("a\nb\x00c\x00ada", "--null").prints("a\nb\x00ada\x00", 0)
	check("\xe9\n", "--encoding=latin1").prints("é\n", 0)
	check("id;name\n1;cy\n2;\"a\nb\"\n3;\n4;ada\n", "--column=name").prints("id;name\n2;\"a\nb\"\n4;ada\n", 0, "skipped line 5")
	check("id;name\n1;cy\n", "--column=name").prints("", 1)
}

func TestCheckExitsAsGrepDoes(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	c.Must("BF.INSERT", "f", "ERROR", "1e-12", "ITEMS", "ada")
	check := func(input string, args ...string) *toolRun {
		return tool(t, append([]string{"check", "--url", url}, args...)...).given(input)
	}
	for _, run := range []*toolRun{check("bob\n", "f"), check("", "f"), check("ada\n", "f", "--absent")} {
		if run.prints("", 1); run.output.Len() > 0 {
			t.Errorf("%q complained: %s", run.Args[1:], &run.output)
		}
	}
	saved, backup := filepath.Join(t.TempDir(), "f.bloom"), filepath.Join(t.TempDir(), "backup")
	tool(t, "copy", url, saved, "--key", "f").succeeds()
	tool(t, "copy", url, backup).succeeds()
	filter := toolRead(t, saved)
	for want, args := range map[string][]string{
		`no filter "missing"`:        {"missing", "--absent"},
		"give a filter's key":        {},
		"unknown flag":               {"f", "--nope"},
		"missing.txt":                {"f", "missing.txt"},
		"missing.bloom":              {"--filter", "missing.bloom"},
		"takes the place of the key": {"--filter", saved, "f", "-"},
		"not the file of one filter": {"--filter", backup},
		"reading the filter":         {"--absent", "--filter", toolFile(t, "cut", filter[:len(filter)-1])},
		"more follows":               {"--filter", toolFile(t, "two", slices.Repeat(filter, 2))},
	} {
		check("ada\n", args...).prints("", 2, want)
	}
	check("", "missing").prints("", 2, "no filter")
	check("ada,x\n", "f", "--absent").prints("", 2, "--column")

	for _, reply := range []harness.Reply{"-CLUSTERDOWN no\r\n", "*1\r\n:0\r\n", "*3\r\n:0\r\n:0\r\n:0\r\n", "*2\r\n:0\r\n$-1\r\n", toolHangUp} {
		proxy := toolProxy(t, url, func(args []string) harness.Reply {
			return map[string]harness.Reply{"BF.MEXISTS": reply}[args[0]]
		})
		tool(t, "check", "--url", proxy, "--absent", "f").given("ada\nbob\n").prints("", 2, "stopped at line 1")
	}
}

func TestAnInputFileIsNotAlsoTheOutput(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	c.Must("BF.ADD", "f", "ada")
	path := toolFile(t, "list", []byte("ada\nbob\n"))
	output, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer output.Close()
	for _, command := range []string{"check", "dedupe", "load"} {
		tool(t, command, "--url", url, "f", path).writing(output).fails("also the output")
	}
	if got := string(toolRead(t, path)); got != "ada\nbob\n" {
		t.Errorf("the file now holds %q", got)
	}
}

func TestCheckAnswersASlowPipeUntilItsFilterGoes(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	c.Must("BF.INSERT", "f", "ERROR", "1e-12", "ITEMS", "ada")
	run := tool(t, "check", "--url", url, "--absent", "f")
	ask, _ := run.converse()
	ask("b\n", "b\n")
	ask("ada\nc\n", "c\n")
	c.Must("DEL", "f")
	ask("ada\n", "")
	run.exits(2, "stopped at line 4", "expired or was deleted")
}
