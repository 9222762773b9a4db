package guard_test

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

// docBlocks returns the code blocks of one language in the guard's manual.
func docBlocks(t *testing.T, language string) (blocks []string) {
	t.Helper()
	manual, err := os.ReadFile("../docs/guard.md")
	must(t, err)
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllSubmatch(manual, -1) {
		blocks = append(blocks, string(match[1]))
	}
	return blocks
}

func TestManualsFirstExampleIsTheOneTestedOnPostgreSQL(t *testing.T) {
	source, err := os.ReadFile("example_replicas_test.go")
	must(t, err)
	first := docBlocks(t, "go")[0]
	must(t, unless(strings.Contains(string(source), first), "example_replicas_test.go lacks:\n%s", first))
}
