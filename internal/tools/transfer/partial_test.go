package transfer

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/bloomd-io/bloomd/internal/cluster/slot"
)

func TestAPartialKeyHasTheSlotOfItsFilter(t *testing.T) {
	for at, suffix := range suffixes() {
		if len(suffix) != 4 || slot.Of(suffix) != at {
			t.Fatalf("slot %d has the suffix %q", at, suffix)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		key := string(rapid.SliceOfN(rapid.SampledFrom([]byte("{}{}ab:\x00\xff")), 0, 8).Draw(t, "key"))
		own := partialPrefix + rapid.StringMatching(`[A-Z2-7]{13}:[0-9]{1,9}`).Draw(t, "name")
		for _, name := range []string{own, key + ":" + own} {
			if partial := inSlotOf(key, name); slot.Of(partial) != slot.Of(key) || !strings.HasPrefix(partial, name) {
				t.Fatalf("%q has slot %d, and %q has %d", key, slot.Of(key), partial, slot.Of(partial))
			}
		}
	})
}
