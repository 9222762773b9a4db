package cluster

import (
	"reflect"
	"testing"

	"pgregory.net/rapid"

	"github.com/bloomd-io/bloomd/internal/cluster/slot"
)

func threeShards() Map {
	return Map{"a", []Shard{{ID: "a", Version: 1, Nodes: []Address{{"n", "h:1", "h:2", "h:3"}}}, {ID: "b", Group: "g", Version: 2}, {ID: "c", Removed: true}}, []Range{{0, slot.Count - 1, "a", 1}}}
}

func TestMapsAgreeInWhateverOrderTheyAreMerged(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		history := []Map{threeShards()}
		var owners [slot.Count]ID
		for epoch := range rapid.Uint64Range(1, 10).Draw(t, "moves") {
			move := &Move{Target: rapid.SampledFrom([]ID{"a", "b", "c"}).Draw(t, "target"), Epoch: epoch + 2}
			for _, first := range rapid.SliceOfN(rapid.IntRange(0, slot.Count-1), 1, 3).Draw(t, "firsts") {
				move.Slots.Add(first, rapid.IntRange(first, slot.Count-1).Draw(t, "last"))
			}
			for at := range move.Slots.All() {
				owners[at] = move.Target
			}
			history = append(history, history[epoch].after(move))
		}
		merged := threeShards()
		for _, m := range rapid.Permutation(history).Draw(t, "order") {
			merged = merged.merge(m, nil)
		}
		if !merged.valid() || !merged.equal(history[len(history)-1]) {
			t.Fatalf("%v is not %v", merged, history[len(history)-1])
		}
		for at, owner := range owners {
			if got := merged.At(at).Owner; got != owner && (owner != "" || got != "a") {
				t.Fatalf("slot %d belongs to %s, want %q", at, got, owner)
			}
		}
	})
}

func TestAHintTakesSlotsFromAShardThatHadFallenBehindAndGivesNone(t *testing.T) {
	move := &Move{Target: "b", Epoch: 2}
	move.Slots.Add(0, 9)
	for self, want := range map[ID]int{"a": slot.Count - 10, "b": 0} {
		s := &State{Self: self, Map: threeShards()}
		if got := s.learn(s.after(move)).SlotsOf(self).Len(); got != want {
			t.Errorf("%s has %d slots, want %d", self, got, want)
		}
	}
}

func FuzzState(f *testing.F) {
	s := &State{Self: "b", Revision: 7, Map: threeShards(), Seen: map[ID]uint64{"a": 5}, Failure: "why", Outdated: true, Barred: "h", Move: &Move{Source: "a", Target: "b", Serial: 5, Epoch: 2, Phase: Received, Retries: 1}}
	s.Move.Slots.Add(3, 700)
	if read, err := decodeState(s.encode()); err != nil || !reflect.DeepEqual(read, s) {
		f.Fatalf("%+v was read as %+v, %v", s, read, err)
	}
	f.Add(s.encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		if s, err := decodeState(data); err == nil {
			s.slots()
			if again, err := decodeState(s.encode()); err != nil || !reflect.DeepEqual(again, s) {
				t.Fatalf("%+v was read as %+v, %v", s, again, err)
			}
		}
	})
}
