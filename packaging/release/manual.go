package main

import (
	"fmt"
	"path"
	"regexp"
	"strings"
)

// manualPatterns match the pages that an archive holds, and the files other than source that they link to.
var manualPatterns = []string{"README.md", "CHANGELOG.md", "LICENSE*", "docs/*.*", "bench/*.md", "packaging/prometheus/alerts.yml"}

// codeOrLink matches fenced code, inline code, or a link to a file, whose text and path are its groups.
var codeOrLink = regexp.MustCompile("(?s)```.*?```|`[^`\n]*`|" + `\[([^\[\]]+)\]\(([\w./-]+)(?:#[^)\s]*)?\)`)

// unlinkSource replaces each of a page's links to a file that is not among files by that file's path in the checkout.
func unlinkSource(page string, files map[string][]byte) []byte {
	return codeOrLink.ReplaceAllFunc(files[page], func(match []byte) []byte {
		groups := codeOrLink.FindSubmatch(match)
		text, target := string(groups[1]), path.Join(path.Dir(page), string(groups[2]))
		if _, packed := files[target]; packed || text == "" {
			return match
		}
		if strings.Trim(text, "`") == target {
			return []byte(text)
		}
		return fmt.Appendf(nil, "%s (`%s` in the source)", text, target)
	})
}
