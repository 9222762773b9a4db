package glob

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

func TestPatterns(t *testing.T) {
	for _, c := range []struct {
		pattern, text string
		want          bool
	}{
		{"*", "", true},
		{"", "a", false},
		{"a*c", "a/b/c", true},
		{"a*c", "a/b/cd", false},
		{"?", "é", false},
		{"??", "é", true},
		{"{a,b}", "a", false},
		{"[c-a]", "b", true},
		{"[^a-c]", "b", false},
		{`\*`, "a", false},
		// With a choice at every star this would not end.
		{strings.Repeat("a*", 100) + "b", strings.Repeat("a", 1000), false},
	} {
		if got := Match(c.pattern, c.text); got != c.want {
			t.Errorf("Match(%.20q, %.20q) = %t", c.pattern, c.text, got)
		}
	}
}

func TestPatternsMatchWhatTheyMatchInARealRedis(t *testing.T) {
	client := harness.StartRedis(t).Connect()
	alphabet := []rune(`ab*?[]^-\`)
	var keys []string
	for _, first := range alphabet {
		keys = append(keys, string(first), string(first)+"ab", string(first)+"aba")
		for _, second := range alphabet {
			keys = append(keys, string(first)+string(second))
		}
	}
	slices.Sort(keys)
	for _, key := range keys {
		client.Must("SET", key, "")
	}

	rapid.Check(t, func(t *rapid.T) {
		for _, pattern := range rapid.SliceOfN(rapid.StringOfN(rapid.RuneFrom(alphabet), 0, 7, -1), 20, 20).Draw(t, "patterns") {
			reply, err := client.Call("KEYS", pattern)
			if err != nil {
				t.Fatal(err)
			}
			var want []string
			for _, key := range reply.Elements() {
				want = append(want, key.Text())
			}
			slices.Sort(want)
			if got := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !Match(pattern, key) }); !slices.Equal(got, want) {
				t.Fatalf("%q matches %q, and in Redis %q", pattern, got, want)
			}
		}
	})
}
