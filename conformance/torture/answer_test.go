package torture

import (
	"fmt"
	"slices"
	"strings"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// An answer is a reply in RESP2 or RESP3. Each of its tests also passes for unknown.
type answer harness.Reply

// unknown stands for a reply that never came.
const unknown answer = ""

func (a answer) reply() harness.Reply { return harness.Reply(a) }

func (a answer) String() string {
	if a == unknown {
		return "no reply"
	}
	if strings.HasPrefix(string(a), "*"+number(itemCount)+"\r\n") {
		elements := a.elements()
		found := slices.DeleteFunc(slices.Clone(allItems), func(item int) bool { return elements[item].flag(false) })
		return fmt.Sprint("a no to all but ", found)
	}
	return fmt.Sprintf("%.300q", strings.ReplaceAll(strings.TrimSuffix(string(a), "\r\n"), "\r\n", " "))
}

func (a answer) status(text string) bool { return a == unknown || a == answer("+"+text+"\r\n") }

func (a answer) ok() bool { return a.status("OK") }

func (a answer) null() bool { return a == unknown || a == "$-1\r\n" || a == "*-1\r\n" || a == "_\r\n" }

func (a answer) flag(want bool) bool {
	return a == unknown || want && a.reply().True() || !want && a.reply().False()
}

func (a answer) between(least, most int64) bool {
	return a == unknown || a[0] == ':' && least <= a.reply().Int() && a.reply().Int() <= most
}

func (a answer) number(want int64) bool { return a.between(want, want) }

func (a answer) fails(text string) bool {
	return a == unknown || a[0] == '-' && strings.Contains(string(a), text)
}

// something accepts any value.
func (a answer) something() bool { return a == unknown || a[0] != '-' && !a.null() }

// lookup accepts what a filter may say of an item.
func (a answer) lookup(f *filter, item int, at int64) bool {
	return f.mayHold(item) && a.flag(true) || !f.mustHold(item, at) && a.flag(false)
}

func (a answer) elements() (elements []answer) {
	for _, element := range a.reply().Elements() {
		elements = append(elements, answer(element))
	}
	return elements
}

// brief shortens a command for a report.
func brief(words []string) string {
	if first := len(words) - itemCount; first > 0 && slices.Equal(words[first:], allItemWords) {
		words = append(words[:first:first], "(all items)")
	}
	var text strings.Builder
	for i, word := range words {
		switch {
		case i == 24:
			return fmt.Sprintf("%s and %d more", text.String()[1:], len(words)-i)
		case len(word) > 40:
			fmt.Fprintf(&text, " (%d bytes)", len(word))
		default:
			fmt.Fprintf(&text, " %s", strings.Trim(fmt.Sprintf("%q", word), `"`))
		}
	}
	return text.String()[1:]
}
