package conformance

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/manual"
)

var (
	markdownLink    = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	markdownHeading = regexp.MustCompile(`(?m)^#+ (.*)$`)
	inlineCode      = regexp.MustCompile("`[^`\n]*`")
	notInAnchor     = regexp.MustCompile(`[^\pL\pN_ -]`)
)

// manualPages returns the Markdown files in the checkout's root and in the folders right below it.
func manualPages(t *testing.T) []string {
	t.Helper()
	root := os.DirFS(manual.Path(t, "."))
	top, _ := fs.Glob(root, "*.md") // It fails only on a malformed pattern.
	below, _ := fs.Glob(root, "[a-z]*/*.md")
	if len(top) == 0 || len(below) == 0 {
		t.Fatalf("found only the pages %q and %q", top, below)
	}
	return slices.Concat(top, below)
}

// pageAnchors returns the anchors that GitHub gives to a page's headings.
func pageAnchors(t *testing.T, page string) (anchors []string) {
	t.Helper()
	for _, heading := range markdownHeading.FindAllStringSubmatch(manual.Prose(t, page), -1) {
		first := strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-")
		anchor := first
		for repeat := 1; slices.Contains(anchors, anchor); repeat++ {
			anchor = first + "-" + strconv.Itoa(repeat)
		}
		anchors = append(anchors, anchor)
	}
	return anchors
}

func TestManualsLinksResolveAndItsReadmeListsEveryPage(t *testing.T) {
	t.Parallel()
	pages, listed := manualPages(t), map[string]bool{}
	for _, page := range pages {
		for _, link := range markdownLink.FindAllStringSubmatch(inlineCode.ReplaceAllString(manual.Prose(t, page), ""), -1) {
			if strings.Contains(link[1], "://") {
				continue
			}
			target := page
			file, anchor, hasAnchor := strings.Cut(link[1], "#")
			if file != "" {
				target = path.Join(path.Dir(page), file)
			}
			if _, err := os.Stat(manual.Path(t, target)); err != nil {
				t.Errorf("%s links to %s, which does not exist", page, link[1])
			} else if hasAnchor && !slices.Contains(pageAnchors(t, target), anchor) {
				t.Errorf("%s links to %s, but there is no such heading", page, link[1])
			}
			listed[target] = listed[target] || page == "README.md"
		}
	}
	for _, page := range pages {
		if path.Dir(page) == "docs" && !listed[page] {
			t.Errorf("README.md has no link to %s", page)
		}
	}
}
