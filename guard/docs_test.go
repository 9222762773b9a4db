package guard_test

import (
	"os"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/manual"
)

// docBlocks returns the code blocks of one language in the guard's manual.
func docBlocks(t *testing.T, language string) (blocks []string) {
	t.Helper()
	for _, block := range manual.Blocks(t, "docs/guard.md") {
		if block.Language == language {
			blocks = append(blocks, block.Text)
		}
	}
	return blocks
}

func TestManualsFirstExampleIsTheOneTestedOnPostgreSQL(t *testing.T) {
	source, err := os.ReadFile("example_replicas_test.go")
	must(t, err)
	first := docBlocks(t, "go")[0]
	must(t, unless(strings.Contains(string(source), first), "example_replicas_test.go lacks:\n%s", first))
}
