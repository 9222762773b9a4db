package layer

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/spaolacci/murmur3"
	"pgregory.net/rapid"
)

// onEachKernel runs check on the kernel in use, and on the portable one.
func onEachKernel(check func()) {
	check()
	portably(check)
}

func randomBytes(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data) // never fails
	return data
}

func referenceSum(item []byte) (h Hash) {
	h.A, h.B = murmur3.Sum128(item)
	return h
}

// checkSums compares with the library every way in which items are hashed.
func checkSums(t rapid.TB, items ...[]byte) {
	t.Helper()
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = Text(item)
	}
	l, ofBytes, ofTexts := mustNew(t, Size(1000, 1e-9)), make([]Hash, len(items)), make([]Hash, len(items))
	l.expand()
	SumRun(l, items, ofBytes, false)
	SumRun(l, texts, ofTexts, true)
	for i, item := range items {
		want := referenceSum(item)
		if alone := Sum(Blocked, item); alone != want || ofBytes[i] != want || ofTexts[i] != want {
			t.Fatalf("item %d, %x: alone %x, in runs %x and %x, want %x", i, item, alone, ofBytes[i], ofTexts[i], want)
		}
		if l.Tuned() {
			before := l.ContainsItem(texts[i])
			if fresh := l.AddRun([]Hash{want}, 1) == 1; before == fresh || !l.ContainsItem(texts[i]) {
				t.Fatalf("item %d, %x: its lookup probes other bits", i, item)
			}
		}
	}
}

func TestHashesAreThePublishedOnes(t *testing.T) {
	onEachKernel(func() {
		for item, want := range map[string]Hash{
			"":      {},
			"hello": {0xcbd8a7b341bd9b02, 0x5b1e906a48ae1d19},
			"The quick brown fox jumps over the lazy dog": {0xe34bbc7bbc071b6c, 0x7a433ca9c49a9347},
		} {
			if got := Sum(Blocked, item); got != want {
				t.Errorf("murmur3 of %q = %x, want %x", item, got, want)
			}
		}
	})
	if got, want := Sum(RedisBloom, []byte("hello")), (Hash{0x5ba5b8a59803e699, 0xa7d451d588a0c2a4}); got != want {
		t.Errorf("RedisBloom's hash of hello = %x, want %x", got, want)
	}
}

func TestEveryLengthAndAlignmentGivesTheLibrarysSum(t *testing.T) {
	onEachKernel(func() {
		checkSums(t)
		checkSums(t, nil, randomBytes(1, 1<<20+3), nil)
		for _, data := range [][]byte{randomBytes(2, 320), bytes.Repeat([]byte{0xff}, 320)} {
			for length := range 300 {
				for start := range 16 {
					// A run takes another way once it has met an item of 16 bytes or more.
					item := data[start:][:length]
					checkSums(t, item, data[:16], item)
					checkSums(t, append(slices.Repeat([][]byte{item}, start), data[:start], nil)...)
				}
			}
		}
	})
}

func TestRunsOfMixedLengthsGiveTheLibrarysSums(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		longest := rapid.SampledFrom([]int{3, 15, 17, 31, 100}).Draw(t, "longest")
		checkSums(t, rapid.SliceOfN(rapid.SliceOfN(rapid.Byte(), 0, longest), 0, 2*RunLength).Draw(t, "items")...)
	})
}

func FuzzSum(f *testing.F) {
	f.Add([]byte("a,four,nine byte,sixteen bytes...,,and one that takes up more than two blocks"))
	f.Fuzz(func(t *testing.T, data []byte) {
		checkSums(t, bytes.Split(data[:min(len(data), 1000)], []byte(","))...)
	})
}

// The portable path hides the item from escape analysis, so it must survive a stack that moves.
func TestItemsMayStayOnTheStack(t *testing.T) {
	const text = "an item that is longer than two blocks"
	want := referenceSum([]byte(text))
	var descend func(depth int)
	descend = func(depth int) {
		var item [len(text)]byte
		copy(item[:], text)
		if got := Sum(Blocked, item[:]); got != want {
			t.Errorf("at depth %d: %x, want %x", depth, got, want)
		}
		if depth > 0 {
			descend(depth - 1)
		}
	}
	onEachKernel(func() {
		if allocations := testing.AllocsPerRun(5, func() { descend(5000) }); allocations != 0 {
			t.Errorf("assembly %v: %g allocations", useAssembly, allocations)
		}
		for range 10 {
			runtime.GC() // shrinks the stack
		}
	})
}

// BenchmarkSum reports the time per item, in runs.
func BenchmarkSum(b *testing.B) {
	l, text := mustNew(b, Size(100, 0.01)), strings.Repeat("0123456789", 110)
	l.AddRun([]Hash{{}}, 1) // or each prefetch would walk the page tables in vain
	for _, lengths := range [][2]int{{16, 16}, {5, 10}, {12, 30}, {40, 120}, {1000, 1000}} {
		items := make([]string, 1<<16) // too many for the processor to learn their lengths
		for i := range items {
			items[i] = text[i%64:][:lengths[0]+rand.IntN(lengths[1]-lengths[0]+1)]
		}
		onEachKernel(func() {
			b.Run(fmt.Sprintf("%d-%d/assembly=%v", lengths[0], lengths[1], useAssembly), func(b *testing.B) {
				var run [RunLength]Hash
				for n := 0; n < b.N; n += RunLength {
					SumRun(l, items[n%len(items):][:RunLength], run[:], false)
				}
			})
		})
	}
}
