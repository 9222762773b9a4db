// Package arm64 tests an arm64 bloomd under qemu-user, beside the native one.
// It is apart from package conformance because it compiles the whole server again.
package arm64

import (
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

// emulated returns the command that runs the arm64 server. It needs no binfmt handler.
func emulated(t *testing.T, qemuFlags ...string) []string {
	t.Helper()
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" || testing.Short() {
		t.Skip("this test compares arm64 with Linux on amd64, and a short run leaves it out")
	}
	qemu := testenv.Program(t, "qemu-aarch64")
	binary, err := harness.BinaryARM64()
	if err != nil {
		t.Fatal(err)
	}
	return slices.Concat([]string{qemu}, qemuFlags, []string{binary})
}

// start runs the arm64 server by its command, and the native one.
func start(t *testing.T, command []string, flags ...string) (arm, native *harness.Server) {
	t.Helper()
	arm = harness.New(t, flags...)
	arm.Command = command
	arm.Start()
	return arm, harness.Start(t, flags...)
}

var filters = []string{"grown", "strict", "mapped", "imported"}

func reserve(t *testing.T, c *harness.Session) {
	c.Must("BF.RESERVE", "grown", "0.01", "100")
	c.Must("BF.RESERVE", "strict", "1e-12", "500")
	c.Must("BF.RESERVE", "mapped", "0.0001", "2000000")
	source := harness.Start(t, "--bf-layout", "redisbloom").Connect()
	source.Must("BF.RESERVE", "imported", "0.001", "100")
	transfer(t, source, c, "imported")
}

func transfer(t *testing.T, from, to *harness.Session, keys ...string) {
	t.Helper()
	for _, key := range keys {
		if err := from.Dump(key, func(chunk harness.Chunk) error { return to.Load(key, chunk) }); err != nil {
			t.Fatal(err)
		}
	}
}

// items returns random bytes of every length up to 100.
func items(seed byte, count int) []string {
	random, all := rand.NewChaCha8([32]byte{seed}), make([]string, count)
	for i := range all {
		item := make([]byte, i%101)
		_, _ = random.Read(item) // never fails
		all[i] = string(item)
	}
	return all
}

// add sends some items one at a time, which is another way through the kernel, and the rest in a batch.
func add(c *harness.Session, items []string) {
	for _, key := range filters {
		for _, item := range items[:20] {
			c.Must("BF.ADD", key, item)
		}
		c.Add(key, items[20:])
	}
}

func holds(c *harness.Session, items []string) {
	for _, key := range filters {
		for _, item := range items[:20] {
			c.Want(":1\r\n", "BF.EXISTS", key, item)
		}
		c.Holds(key, items)
	}
}

// wantSame compares two servers' layers, counts and bits, and their answers for items that were never added.
func wantSame(t *testing.T, a, b *harness.Session) {
	t.Helper()
	for _, key := range filters {
		for _, question := range [][]string{{"BF.DEBUG", key}, {"DUMP", key}, append([]string{"BF.MEXISTS", key}, items(0, 3000)...)} {
			if a.Must(question...) != b.Must(question...) {
				t.Errorf("the replies to %s %s differ", question[0], key)
			}
		}
	}
}

func TestGivesTheRecordedReplies(t *testing.T) {
	arm, _ := start(t, emulated(t))
	harness.Replay(t, arm.Addr())
}

func TestKeepsTheNativeBitsThroughGrowthAndKills(t *testing.T) {
	for _, pageSize := range []int{4 << 10, 16 << 10, 64 << 10} {
		t.Run(fmt.Sprintf("pages of %d KiB", pageSize>>10), func(t *testing.T) {
			arm, native := start(t, emulated(t, "-p", strconv.Itoa(pageSize)))
			// The first leave the mapped bitmap sparse.
			saved, logged := items(1, 30), items(2, 5000)
			for _, s := range []*harness.Server{arm, native} {
				c := s.Connect()
				reserve(t, c)
				add(c, saved)
				c.Must("SAVE")
				add(c, logged)
				holds(c, logged)
			}
			for _, restart := range []func(){arm.Crash, arm.Restart} {
				restart()
				holds(arm.Connect(), slices.Concat(saved, logged))
				wantSame(t, arm.Connect(), native.Connect())
			}
		})
	}
}

func TestEachOpensTheOthersDirectory(t *testing.T) {
	arm, native := start(t, emulated(t))
	var added []string
	reserve(t, arm.Connect())
	reserve(t, native.Connect())
	for round := range byte(2) {
		saved, logged := items(2*round+1, 2000), items(2*round+2, 2000)
		for _, s := range []*harness.Server{arm, native} {
			c := s.Connect()
			add(c, saved)
			c.Must("SAVE")
			add(c, logged)
			s.Kill()
		}
		added, arm.Dir, native.Dir = slices.Concat(added, saved, logged), native.Dir, arm.Dir
		for _, s := range []*harness.Server{arm, native} {
			s.Start()
			holds(s.Connect(), added)
		}
		wantSame(t, arm.Connect(), native.Connect())
	}
}

func TestEachLoadsTheOthersDumps(t *testing.T) {
	arm, native := start(t, emulated(t))
	sessions := []*harness.Session{arm.Connect(), native.Connect()}
	for i, from := range sessions {
		to, added := sessions[1-i], items(byte(i+1), 2000)
		from.Must("FLUSHALL")
		to.Must("FLUSHALL")
		reserve(t, from)
		add(from, added)
		transfer(t, from, to, filters...)
		holds(to, added)
		wantSame(t, from, to)
	}
}

// Filters that were built apart merge only if their layers have the same size, and arm64 rounds floats in its own way.
func TestSizesAreTheNativeOnes(t *testing.T) {
	for _, layout := range []string{"blocked", "redisbloom"} {
		arm, native := start(t, emulated(t), "--bf-layout", layout, "--appendfsync", "everysec")
		a, b, random := arm.Connect(), native.Connect(), rand.New(rand.NewPCG(1, 2))
		for range 200 {
			rate, capacity := 0.25*math.Pow(1e-12, random.Float64()), math.Pow(1e7, random.Float64())
			for _, c := range []*harness.Session{a, b} {
				c.Must("DEL", "f")
				c.Must("BF.RESERVE", "f", fmt.Sprintf("%.2g", rate), fmt.Sprintf("%.0f", capacity))
			}
			a.Want(b.Must("BF.DEBUG", "f"), "BF.DEBUG", "f")
		}
	}
}

func TestLeadsAndFollowsInANativeGroup(t *testing.T) {
	command := emulated(t)
	g := harness.NewGroup(t, 3, "--election-timeout", "4s")
	g.Nodes[0].Command = command
	g.Start()
	arm, native := g.Nodes[0].Connect(), g.Nodes[1].Connect()
	reserve(t, arm)
	for i, roles := range [][2]*harness.Session{{arm, native}, {native, arm}} {
		leader, follower, added := roles[0], roles[1], items(byte(i+1), 2000)
		leader.Must("CLUSTER", "FAILOVER")
		g.Leader()
		add(leader, added)
		holds(follower, added)
	}
}
