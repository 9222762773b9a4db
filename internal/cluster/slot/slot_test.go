package slot

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/bloomd-io/bloomd/internal/wire"
)

// The conformance tests compare many more keys with redis-server.
func TestKeysHaveRedisClustersSlots(t *testing.T) {
	for key, want := range map[string]int{"": 0, "123456789": 0x31C3, "foo": 12182, "a{foo}b{bar}": 12182, "{{bar}}": Of("{bar")} {
		if got := Of(key); got != want {
			t.Errorf("%q has slot %d, want %d", key, got, want)
		}
	}
	if Of("foo{}{bar}") == Of("bar") {
		t.Error("a tag after an empty one counts")
	}
}

func TestASetHoldsWhatWasAddedAndSurvivesItsEncoding(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var set, read Set
		var has [Count]bool
		for _, first := range rapid.SliceOfN(rapid.IntRange(0, Count-1), 0, 8).Draw(t, "firsts") {
			last := min(first+rapid.IntRange(0, 200).Draw(t, "more"), Count-1)
			set.Add(first, last)
			for slot := first; slot <= last; slot++ {
				has[slot] = true
			}
		}
		var want []int
		for slot := range Count {
			if has[slot] {
				want = append(want, slot)
			}
		}
		r := wire.NewReader(set.Append(nil))
		if read.Read(r); r.End() != nil || read != set || set.Len() != len(want) || !slices.Equal(slices.Collect(set.All()), want) {
			t.Fatalf("%v was read as %v, and should have %v", &set, &read, want)
		}
	})
}
