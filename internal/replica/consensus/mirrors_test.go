package consensus

import (
	"maps"
	"strings"
	"testing"
)

// A mirroredRun simulates one seed with mirrors.
type mirroredRun func(*testing.T, uint64, plantedFault) (*simMirrors, error)

func mirroredGroup(t *testing.T, seed uint64, fault plantedFault) (*simMirrors, error) {
	mirrors := newSimMirrors(seed, fault)
	_, err := simulateWith(t, seed, fault, mirrors)
	return mirrors, err
}

func mirroredCluster(t *testing.T, seed uint64, fault plantedFault) (*simMirrors, error) {
	mirrors := newSimMirrors(seed, fault)
	_, err := simulateClusterWith(t, seed, fault, mirrors)
	return mirrors, err
}

func TestSimulatedMirrorsNeverDenyAnAcknowledgedAdd(t *testing.T) {
	for name, c := range map[string]struct {
		run         mirroredRun
		short, full uint64
	}{"group": {mirroredGroup, 30, 300}, "cluster": {mirroredCluster, 3, 15}} {
		t.Run(name, func(t *testing.T) {
			first, seeds := seedRange(t, c.short, c.full)
			all := map[string]int{}
			for seed := first; seed < first+seeds; seed++ {
				mirrors, err := c.run(t, seed, noFault)
				if err != nil {
					t.Fatalf("seed %d: %v", seed, err)
				}
				for name, count := range mirrors.counts {
					all[name] += count
				}
			}
			t.Logf("%d seeds: %v", seeds, all)
			for _, name := range []string{"copies", "answers", "answers under a former leader's lease", "writes that waited"} {
				if seeds >= c.full && all[name] == 0 {
					t.Errorf("there were no %s", name)
				}
			}
		})
	}
}

func TestASeedAlwaysGivesTheSameMirrors(t *testing.T) {
	for seed := range uint64(4) {
		first, _ := mirroredGroup(t, seed, noFault)
		if second, _ := mirroredGroup(t, seed, noFault); first.now != second.now || !maps.Equal(first.counts, second.counts) {
			t.Errorf("two runs of seed %d differ: %v and %v", seed, first.counts, second.counts)
		}
	}
}

func TestSimulatedMirrorsShowPlantedFaults(t *testing.T) {
	if testing.Short() {
		t.Skip("it runs hundreds of seeds")
	}
	for name, fault := range map[string]plantedFault{
		"a write that does not wait":              unawaitedMirrors,
		"no allowance for drift":                  noMargin,
		"a lease that is timed from its reply":    timedFromReply,
		"a clock that stands still in a suspend":  unseenSuspend,
		"a leader that does not wait out a lease": uninheritedLeases,
		"a lease from a stale leader":             noReadIndex,
		"a mirror that leaves and still answers":  leftWithLease,
	} {
		var err error
		seed := uint64(0)
		for ; (err == nil || !strings.HasPrefix(err.Error(), "a mirror")) && seed < 1000; seed++ {
			_, err = mirroredGroup(t, seed, fault)
		}
		if err == nil || !strings.HasPrefix(err.Error(), "a mirror") {
			t.Errorf("%s goes unnoticed: %v", name, err)
		}
		t.Logf("%s shows at seed %d: %.40v", name, seed-1, err)
	}
}
