package layer

import (
	"bytes"
	"encoding/hex"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"pgregory.net/rapid"
)

func mustNew(t rapid.TB, shape Shape) *Layer {
	t.Helper()
	l, err := New(shape)
	if err != nil {
		t.Fatal(err)
	}
	return &l
}

func randomRun(random *rand.Rand, n int) []Hash {
	run := make([]Hash, n)
	for i := range run {
		run[i] = Hash{random.Uint64(), random.Uint64()}
	}
	return run
}

// portably runs do on the portable kernel.
func portably(do func()) {
	defer func(was bool) { useAssembly = was }(useAssembly)
	useAssembly = false
	do()
}

// Stored filters depend on these bits. The figures come from a separate
// calculation with arbitrary-precision integers.
func TestBitLayoutIsPinned(t *testing.T) {
	const want = "00000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000" +
		"00000002000000000000000000001000000000000200000000000000000800000001000000000000000000000002000040000000000000000000000010000000" +
		"00000000000000010000000000002000000000010000000000000000000100000000000000000010000000000001000000000000800000000800000000000000" +
		"00000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000"
	onEachKernel(func() {
		l := mustNew(t, Shape{Probes: 2, Bytes: 4 * blockBytes})
		l.expand()
		l.AddRun([]Hash{Sum(Blocked, "hello")}, 1)
		if got := hex.EncodeToString(l.bytes()); got != want {
			t.Errorf("assembly %v: bitmap\n%s, want\n%s", useAssembly, got, want)
		}
	})
}

func TestKernelsAgree(t *testing.T) {
	if !useAssembly {
		t.Skip("this processor or build has only the portable kernel")
	}
	rapid.Check(t, func(t *rapid.T) {
		probes := rapid.Uint16Range(1, 6).Draw(t, "probes")
		blocks := rapid.SampledFrom([]uint64{1, 2, 7, 100, 20000}).Draw(t, "blocks")
		shape := Shape{Probes: probes, Bytes: blocks * uint64(probes) * blockBytes}
		fast, portable := mustNew(t, shape), mustNew(t, shape)
		fast.expand()
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		for range 5 {
			run := randomRun(random, 1+random.IntN(RunLength))
			run[random.IntN(len(run))] = run[0]
			wanted := random.Uint64() & All(len(run))
			var fresh, found uint64
			portably(func() {
				fresh = portable.AddRun(run, wanted)
				found = portable.ContainsRun(run, All(len(run)))
			})
			fast.Prefetch(run, wanted, true)
			if got := fast.AddRun(run, wanted); got != fresh {
				t.Fatalf("added %b, portably %b", got, fresh)
			}
			if got := fast.ContainsRun(run, All(len(run))); got != found || found&wanted != wanted {
				t.Fatalf("found %b, portably %b, after adding %b", got, found, wanted)
			}
			for i, h := range run {
				if fast.Contains(h) != (found>>i&1 == 1) {
					t.Fatalf("hash %d alone differs from the run", i)
				}
			}
		}
		if !bytes.Equal(fast.bytes(), portable.bytes()) {
			t.Fatal("the bitmaps differ")
		}
	})
}

func TestBlocksLieOnCacheLines(t *testing.T) {
	for blocks := uint64(1); blocks < 40000; blocks += 1 + blocks/20 {
		l := mustNew(t, Shape{Probes: 1, Bytes: blocks * blockBytes})
		if l.expand(); uintptr(unsafe.Pointer(l.first))%blockBytes != 0 {
			t.Fatalf("a bitmap of %d blocks starts at %p", blocks, l.first)
		}
	}
}

func TestMarksNameExactlyTheChangedChunks(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, shape := range []Shape{Size(100, 0.01), Size(300_000, 1e-4), Size(3e6, 1e-6), SizeRedisBloom(3e6, 0.01)} {
		l, run := mustNew(t, shape), randomRun(random, 4)
		l.MarkRun(run, l.AddRun(run, 0b1101))
		var changed, marked []uint64
		for i, chunk := range slices.Collect(slices.Chunk(l.bytes(), ChunkSize)) {
			if slices.Max(chunk) != 0 {
				changed = append(changed, uint64(i))
			}
		}
		for chunk, ok := l.TakeChunk(0); ok; chunk, ok = l.TakeChunk(chunk + 1) {
			marked = append(marked, chunk)
		}
		if _, again := l.TakeChunk(0); again || !slices.Equal(changed, marked) {
			t.Errorf("%+v: changed %v, marked %v, still marked %v", shape, changed, marked, again)
		}
	}
}

func TestSizesAreValid(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		capacity := uint64(math.Exp2(rapid.Float64Range(0, 40).Draw(t, "log2 capacity")))
		rate := 0.25 * math.Pow(10, -rapid.Float64Range(0, 42).Draw(t, "digits"))
		for _, shape := range []Shape{Size(capacity, rate), SizeRedisBloom(capacity, rate)} {
			if err := shape.Validate(); err != nil {
				t.Fatalf("%+v: %v", shape, err)
			}
		}
	})
}

// Small layers vary, so the rate must hold for each one and not only on average.
// A layer's bits give its exact rate, which reaches rates too low to count.
func TestEveryFullLayerKeepsItsRate(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for _, rate := range []float64{0.25, 0.1, 0.01, 1e-3, 1e-4, 1e-6, 1e-9, 1e-15} {
		for _, capacity := range []uint64{1, 2, 3, 10, 30, 50, 100, 300, 1000, 10_000} {
			for range 40 {
				l := mustNew(t, Size(capacity, rate))
				for count := uint64(0); count < capacity; {
					count += l.AddRun([]Hash{{random.Uint64(), random.Uint64()}}, 1)
				}
				if got := l.Sample().ErrorRate; got > rate {
					t.Errorf("%d items at %g: delivers %g", capacity, rate, got)
				}
			}
		}
	}
}

func TestMeasuredRateIsTheCountedOne(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for _, shape := range []Shape{Size(6400, 0.01), Size(6400, 1e-4), Size(6400, 1e-9), SizeRedisBloom(6400, 0.01)} {
		// Overfilled until a few percent pass, which a short run can count for every number of probes.
		l, items := mustNew(t, shape), 0.0
		for ; l.Sample().ErrorRate < 0.02; items += 10 * RunLength {
			for range 10 {
				l.AddRun(randomRun(random, RunLength), All(RunLength))
			}
		}
		const trials = 400_000
		passed := 0.0
		for _, h := range randomRun(random, trials) {
			if l.Contains(h) {
				passed++
			}
		}
		m := l.Sample()
		if math.Abs(passed/trials/m.ErrorRate-1) > 0.05 || math.Abs(m.Items/items-1) > 0.02 {
			t.Errorf("%+v: counted a rate of %g with %g items, measured %+v", shape, passed/trials, items, m)
		}
	}
}
