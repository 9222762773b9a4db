package lines

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestAnOrdinaryChunkHasNoLineThatNeedsASecondLook(t *testing.T) {
	runes := new(runeClasses)
	pieces := []string{"a", "user1234", " ", "\n", "\n", "東", "é", "~", "\x7f", "e\u0301", "\u00a0", "\x8a", "\x00", "\x1f", "\t", "\r", ",", ";", `"`}
	rapid.Check(t, func(t *rapid.T) {
		usual := rapid.SliceOf(rapid.SampledFrom(pieces[:9]))
		chunk := strings.Join(usual.Draw(t, "before"), "") + rapid.SampledFrom(pieces).Draw(t, "piece") + strings.Join(usual.Draw(t, "after"), "") + "\n"
		want := true
		for line := range strings.SplitSeq(chunk, "\n") {
			classes, sound := runes.inspect(line)
			want = want && sound && (classes|classify(line))&^nonASCII == 0
		}
		if got := runes.inspectChunk(chunk); got != want {
			t.Fatalf("%q: got %v", chunk, got)
		}
	})
}
