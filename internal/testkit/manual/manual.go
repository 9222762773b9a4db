// Package manual reads the project's Markdown pages, for the tests that run and check them.
package manual

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// A Block is a fenced block of code.
type Block struct {
	Language, Text string
}

var fenced = regexp.MustCompile("(?s)```(\\w*)\n(.*?)```")

// Path returns the file for a path from the root of the checkout.
func Path(t testing.TB, name string) string {
	t.Helper()
	root, err := harness.Root()
	if err != nil {
		t.Fatal(err)
	}
	return filepath.Join(root, filepath.FromSlash(name))
}

// Read returns a file, given its path from the root of the checkout.
func Read(t testing.TB, name string) string {
	t.Helper()
	text, err := os.ReadFile(Path(t, name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// Blocks returns a page's blocks of code, in order.
func Blocks(t testing.TB, page string) (blocks []Block) {
	t.Helper()
	for _, match := range fenced.FindAllStringSubmatch(Read(t, page), -1) {
		blocks = append(blocks, Block{match[1], match[2]})
	}
	return blocks
}

// Prose returns a page without its blocks of code.
func Prose(t testing.TB, page string) string {
	t.Helper()
	return fenced.ReplaceAllString(Read(t, page), "")
}
