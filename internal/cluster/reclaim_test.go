package cluster

import (
	"errors"
	"testing"

	"github.com/bloomd-io/bloomd/internal/cluster/slot"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

var must = testenv.Must

func stateOf(m *Machine) *State {
	s, _ := m.store.State()
	return s
}

// moving returns the shards a, b and c, with a's filter f on its way to b, after so many steps of the source.
func moving(t *testing.T, steps int) (shards []*Machine) {
	for _, id := range []ID{"a", "b", "c"} {
		keys := keyspace.New(keyspace.Options{Stored: true})
		keys.Start(nil)
		m := NewMachine(&Store{Keys: keys}, keyspace.ExportStep)
		if shards = append(shards, m); id == "a" {
			must(t, m.Found(Shard{ID: id}))
		} else {
			must(t, m.Join(Shard{ID: id}, stateOf(shards[0]).Map))
			must(t, shards[0].Learn(stateOf(m).Map))
		}
	}
	source, slots := shards[0], new(slot.Set)
	must(t, source.keys.Reserve([]byte("f"), source.store.Keys.Defaults()))
	slots.Add(slot.Of("f"), slot.Of("f"))
	must(t, source.Start(slots, "b"))
	for range steps {
		message, _, err := source.Next(true)
		if must(t, err); message != nil {
			must(t, source.Answered(message, shards[1].Handle(message, true)))
		}
	}
	return shards
}

func TestReclaimingGivesEachSlotOneOwnerWhicheverSideIsLostAtWhateverStep(t *testing.T) {
	phases := map[Phase]bool{}
	for steps := range 8 {
		for lost, id := range []ID{"a", "b"} {
			shards := moving(t, steps)
			remaining := []*Machine{shards[1-lost], shards[2]}
			partner := stateOf(remaining[0])
			hasCopy := partner.served().Has(slot.Of("f")) || partner.Move != nil && partner.Move.Phase != Importing
			if partner.Move != nil {
				phases[partner.Move.Phase] = true
			}
			for run := range 2 {
				known, states := stateOf(remaining[0]).Map, []State{}
				for _, m := range remaining {
					must(t, m.Learn(known.givenUp([]ID{id})))
					states, known = append(states, *stateOf(m)), known.merge(stateOf(m).Map, nil)
				}
				var owned slot.Set
				count, filters := 0, 0
				for _, m := range remaining {
					for range 3 {
						_, _, err := m.Next(true)
						must(t, err)
					}
					taken, err := m.reclaim(known, heirs(known, states)[stateOf(m).Self])
					if must(t, err); stateOf(m).Move != nil || run > 0 && taken > 0 {
						t.Fatalf("%s lost after %d steps: run %d takes %d slots, and leaves the move %v", id, steps, run, taken, stateOf(m).Move)
					}
					for at := range stateOf(m).served().All() {
						owned.Add(at, at)
						count++
					}
					filters += m.keys.CountInSlot(slot.Of("f"))
				}
				if count != slot.Count || owned.Len() != count || hasCopy != (filters == 1) {
					t.Errorf("%s lost after %d steps: %d slots are owned %d times, with %d filters", id, steps, owned.Len(), count, filters)
				}
			}
			// The lost shard comes back.
			if message, _, _ := shards[lost].Next(true); message != nil && remaining[0].Handle(message, true).Verdict != NoAnswer {
				t.Errorf("%s lost after %d steps: its message is heeded", id, steps)
			}
			if must(t, shards[lost].Learn(stateOf(shards[2]).Map)); !stateOf(shards[lost]).served().Empty() {
				t.Errorf("%s lost after %d steps: it goes on serving", id, steps)
			}
		}
	}
	if len(phases) != int(Received) {
		t.Errorf("only the phases %v were met", phases)
	}
}

func TestATargetWhoseSourceIsSilentFlushesOnlyItsOwnSlots(t *testing.T) {
	var target *Machine
	for steps := 0; target == nil || stateOf(target).Move == nil || stateOf(target).Move.Phase != Received; steps++ {
		target = moving(t, steps)[1]
	}
	own := Move{Target: "b", Epoch: 9}
	own.Slots.Add(slot.Of("g"), slot.Of("g"))
	next := *stateOf(target)
	next.Map = next.after(&own)
	must(t, errors.Join(target.log(next, nil), target.keys.Reserve([]byte("g"), target.store.Keys.Defaults())))
	for _, want := range []keyspace.Admission{keyspace.Held, keyspace.Admitted} {
		if got := target.store.Keys.Admits(keyspace.Need{Slot: keyspace.NoSlot, Write: true, Whole: true}); got != want {
			t.Fatalf("a flush's admission is %d, want %d", got, want)
		}
		for range stallTicks + 1 {
			must(t, target.Tick())
		}
	}
	must(t, errors.Join(target.keys.Flush(true), target.own(stateOf(target))))
	if f, g := target.keys.CountInSlot(slot.Of("f")), target.keys.CountInSlot(slot.Of("g")); f != 1 || g != 0 {
		t.Errorf("%d keys have arrived, and %d of its own are left", f, g)
	}
}

func TestSlotsThawBeforeWritersGiveUpEvenIfTheTargetAnswers(t *testing.T) {
	var source *Machine
	for steps := 0; source == nil || stateOf(source).Move.Phase != Frozen; steps++ {
		source = moving(t, steps)[0]
	}
	for range stallTicks + 1 {
		must(t, errors.Join(source.Answered(stateOf(source).message(Data), Answer{Verdict: Done}), source.Tick()))
	}
	if phase := stateOf(source).Move.Phase; phase != Copying {
		t.Errorf("the move is %s", phase)
	}
}

// A run that knows of a new shard may choose that as the heir.
func TestAShardTakesNoSlotsFromARunThatHasMissedAChangeOfShards(t *testing.T) {
	b := moving(t, 0)[1]
	must(t, b.Learn(stateOf(b).givenUp([]ID{"a"})))
	known := stateOf(b).Map
	must(t, b.Learn(known.with(Shard{ID: "0", Version: 1})))
	if taken, err := b.reclaim(known, slot.Every()); !errors.Is(err, ErrBusy) {
		t.Errorf("it takes %d slots: %v", taken, err)
	}
}

// A source that was put back from a copy may give a new attempt the serial of one that the target is still importing.
func TestATargetDoesNotJoinTwoStreamsOfOneSerial(t *testing.T) {
	var target *Machine
	for steps := 0; target == nil || target.in == nil || target.in.portions == 0; steps++ {
		target = moving(t, steps)[1]
	}
	if answer := target.Handle(stateOf(target).message(Begin), true); answer.Verdict != Lost {
		t.Errorf("it answers %+v", answer)
	}
}

// The source had released the slot, and only the third shard has heard that.
func TestAnOldCopyOfASourceLetsTheTargetKeepWhatWasReleased(t *testing.T) {
	var released []*Machine
	for steps := 0; released == nil || stateOf(released[0]).Move.Phase != Released; steps++ {
		released = moving(t, steps)
	}
	old, target, third := moving(t, 0)[0], released[1], released[2]
	must(t, errors.Join(old.Cancel(""), third.Learn(stateOf(released[0]).Map)))
	var heard Heard
	for _, answering := range []*Machine{target, third} {
		heard.AddAnswer(stateOf(old), answering.reply())
		must(t, old.Learn(heard.Hints()))
		ask := stateOf(target).message(Ask)
		must(t, target.Answered(ask, old.Handle(ask, heard.Informs(stateOf(old)))))
	}
	if kept := target.keys.CountInSlot(slot.Of("f")); kept != 1 {
		t.Errorf("the target serves %d filters", kept)
	}
}
