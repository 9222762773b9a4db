package keyspace

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/rdb"
)

func TestOnlyTimeThatCertainlyPassedCountsBetweenProcesses(t *testing.T) {
	const hour = 3_600_000
	steady := clockMark{window: 10 * hour, wall: 10 * hour, boot: "a", uptime: hour}
	setBack, setForward := steady, steady
	setBack.wall, setForward.wall = 5*hour, 15*hour
	for name, c := range map[string]struct {
		mark, later clockMark
		inGroup     bool
		passed      int64
	}{
		"a restart, and the clock set forwards": {steady, clockMark{wall: 99 * hour, boot: "a", uptime: hour + 501}, false, 500},
		"a restart, and the clock set back":     {steady, clockMark{wall: hour, boot: "a", uptime: hour + 501}, false, 500},
		"a reboot":                              {steady, clockMark{wall: 11 * hour, boot: "b"}, false, hour},
		"a reboot with the clock set back":      {steady, clockMark{wall: hour, boot: "b"}, false, 0},
		"a reboot that puts a slow clock right": {setBack, clockMark{wall: 11 * hour, boot: "b"}, false, 0},
		"a reboot after a step forwards":        {setForward, clockMark{wall: 16 * hour, boot: "b"}, false, hour},
		"a leader whose clock is ahead":         {steady, clockMark{wall: 11 * hour, boot: "b"}, true, 0},
	} {
		if passed := c.mark.resume(c.later, !c.inGroup) - c.mark.window; passed != c.passed {
			t.Errorf("%s: %d ms count, want %d", name, passed, c.passed)
		}
	}
}

// A keyspace whose clock has an offset is one whose wall clock has stepped the other way.
func TestAStepOfTheWallClockShortensNoWindow(t *testing.T) {
	for _, step := range []time.Duration{time.Hour, -time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			s, log := start(t, Options{Stored: true})
			s.k.clock.offset.Store(-step.Milliseconds())
			must(t, s.Reserve([]byte("f"), stack.Params{ErrorRate: 1e-9, Capacity: 10, Window: time.Minute}))
			add(t, s, "f", items("%d", 0, 5))
			store := newStore()
			store.save(s.k, func() error { return nil })
			chunks, err := scanDump(s, "f", func() {})
			must(t, err)

			elsewhere, _ := start(t, Options{})
			loadDump(t, s, "copy", chunks)
			if loadDump(t, elsewhere, "f", chunks); !holds(t, elsewhere, "f", items("%d", 0, 5)) {
				t.Errorf("after a step of %v, a dump has forgotten", step)
			}
			sessions := []*Session{s, elsewhere}
			for _, from := range []*memoryStore{store, newStore()} {
				k := from.recover(t, log)
				k.Start(nil)
				defer k.Close()
				sessions = append(sessions, k.NewSession())
			}
			// The uptime goes on in real time, so the restarts are allowed a while.
			time.Sleep(time.Minute - time.Second)
			for i, s := range sessions {
				if !holds(t, s, "f", items("%d", 0, 5)) || s != elsewhere && !holds(t, s, "copy", items("%d", 0, 5)) {
					t.Errorf("after a step of %v, keyspace %d forgot early", step, i)
				}
			}
			time.Sleep(time.Minute)
			for i, s := range sessions {
				if holds(t, s, "f", items("%d", 0, 5)) || holds(t, s, "copy", items("%d", 0, 5)) {
					t.Errorf("after a step of %v, keyspace %d does not forget", step, i)
				}
			}
		})
	}
}

// Each restart leaves a keyspace's clock a millisecond or two behind.
func TestADumpKeepsItemsForTheWholeWindowHoweverLittleTheClocksDiffer(t *testing.T) {
	const window = time.Minute
	for _, offset := range []int64{-99, -1, 0, 1, 99} {
		synctest.Test(t, func(t *testing.T) {
			key, list := []byte("f"), items("%d", 0, 5)
			source, _ := start(t, Options{})
			source.k.clock.offset.Store(min(offset, 0))
			must(t, source.Reserve(key, stack.Params{ErrorRate: 1e-9, Capacity: 10, Window: window}))
			time.Sleep(window/2 - time.Millisecond) // so that the items have no time to spare
			add(t, source, "f", list)
			chunks, err := scanDump(source, "f", func() {})
			must(t, err)

			target, _ := start(t, Options{})
			target.k.clock.offset.Store(max(offset, 0))
			loadDump(t, target, "loaded", chunks)
			must(t, target.RestorePayload(Restoration{Key: []byte("restored"), Payload: payloadOf(t, source, key)}))
			if time.Sleep(window); !holds(t, target, "loaded", list) || !holds(t, target, "restored", list) {
				t.Errorf("with clocks that differ by %d ms, a dump forgot early", offset)
			}
		})
	}
}

func payloadOf(t *testing.T, s *Session, key []byte) *rdb.Payload {
	var data []byte
	must(t, s.DumpPayload(key, func(size uint64) ([]byte, error) {
		data = make([]byte, size)
		return data, nil
	}))
	payload, err := rdb.ParsePayload(data)
	must(t, err)
	return payload
}

func TestALargeWindowIsRestoredWholeAfterAStepBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		key := []byte("f")
		source, _ := start(t, Options{})
		must(t, source.Reserve(key, stack.Params{ErrorRate: 1e-6, Capacity: 500_000, Window: time.Minute}))
		add(t, source, "f", items("%d", 0, 50))
		time.Sleep(40 * time.Second)
		add(t, source, "f", items("%d", 50, 100))

		s, log := start(t, Options{})
		s.k.clock.offset.Store(time.Hour.Milliseconds())
		s.k.Close()
		log.onWait = s.k.Sweep // between the steps
		must(t, s.RestorePayload(Restoration{Key: key, Payload: payloadOf(t, source, key)}))
		if !holds(t, s, "f", items("%d", 0, 100)) {
			t.Error("the restored window denies an item")
		}
		checkRecovery(t, s.k, newStore(), log)
		time.Sleep(2 * time.Minute)
		s.k.Sweep()
		if count, _ := s.Count(key); count != 0 {
			t.Errorf("the restored window does not move, and counts %d", count)
		}
	})
}

func TestAMarkOfTheClockSplitsNoRecord(t *testing.T) {
	key, list := []byte("f"), items("%d", 0, 5)
	source, _ := start(t, Options{})
	must(t, source.Reserve(key, stack.Params{ErrorRate: 1e-9, Capacity: 10, Window: time.Hour}))
	add(t, source, "f", list)
	payload := payloadOf(t, source, key)

	s, log := start(t, Options{})
	add(t, s, "f", list)
	must(t, s.RestorePayload(Restoration{Key: key, Payload: payload, Replace: true}))
	s.k.Close()
	for kept := 1; kept <= len(log.records); kept++ {
		if k := newStore().recover(t, &memoryLog{records: log.records[:kept]}); !holds(t, k.NewSession(), "f", list) {
			t.Errorf("with %d of %d records, the filter denies its items", kept, len(log.records))
		}
	}
}

func TestAWindowThatIsOnlyReservedKeepsItsClockAcrossARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, log := start(t, Options{})
		s.k.clock.offset.Store(time.Hour.Milliseconds())
		must(t, s.Reserve([]byte("f"), stack.Params{ErrorRate: 1e-9, Capacity: 10, Window: time.Minute}))
		k := newStore().recover(t, log)
		k.Start(nil)
		defer k.Close()
		add(t, k.NewSession(), "f", items("%d", 0, 5))
		if time.Sleep(2 * time.Minute); holds(t, k.NewSession(), "f", items("%d", 0, 5)) {
			t.Error("the window does not forget")
		}
	})
}
