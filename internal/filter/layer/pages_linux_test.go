package layer

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A usage is what the kernel says of a bitmap's memory.
type usage struct {
	resident, huge uint64 // in bytes
	flags          string
}

func usageOf(t *testing.T, l *Layer) (u usage) {
	t.Helper()
	if unix.Madvise(l.mapping.memory, -1) == nil {
		t.Skip("this system accepts any madvise and ignores it, as qemu-user does")
	}
	// A flag that its neighbours lack keeps the bitmap in an entry of its own.
	if err := unix.Madvise(l.mapping.memory, unix.MADV_DONTFORK); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Madvise(l.mapping.memory, unix.MADV_DOFORK) }()
	smaps, err := os.ReadFile("/proc/self/smaps")
	_, entry, found := strings.Cut(string(smaps), fmt.Sprintf("\n%08x-", uintptr(unsafe.Pointer(l.first))))
	if !found {
		t.Fatalf("the bitmap is not in smaps: %v", err)
	}
	field := func(name string) string {
		_, rest, _ := strings.Cut(entry, "\n"+name+":")
		line, _, _ := strings.Cut(rest, "\n")
		return line
	}
	for name, size := range map[string]*uint64{"Rss": &u.resident, "AnonHugePages": &u.huge} {
		if _, err := fmt.Sscan(field(name), size); err != nil {
			t.Fatal(err)
		}
		*size <<= 10
	}
	u.flags = field("VmFlags")
	return u
}

// canCollapse reports whether this system gives huge pages on request.
func canCollapse(t *testing.T) bool {
	memory, err := mapMemory(2 * extentSize)
	if err != nil {
		t.Fatal(err)
	}
	defer unmapMemory(memory)
	memory[0], memory[extentSize] = 1, 1
	return !hugePagesDisabled() && os.Getpagesize() == pageSize &&
		unix.Madvise(memory, unix.MADV_COLLAPSE) == nil
}

func addRandom(l *Layer, items int) {
	random := rand.New(rand.NewPCG(7, 8))
	for ; items > 0; items -= RunLength {
		n := min(items, RunLength)
		l.AddRun(randomRun(random, n), All(n))
	}
}

// copyChunks passes some chunks of source to put: the first one given, and others at a step.
func copyChunks(source *Layer, first, step uint64, put func(chunk []byte, offset uint64)) {
	chunk := make([]byte, ChunkSize)
	for offset := first * ChunkSize; offset < source.size(); offset += step * ChunkSize {
		put(chunk[:source.Read(chunk, offset)], offset)
	}
}

// fillings are the ways in which a layer comes to hold the items that a source holds.
var fillings = map[string]func(l, source *Layer, items int){
	"adds": func(l, _ *Layer, items int) { addRandom(l, items) },
	"load": func(l, source *Layer, _ int) {
		var loaders sync.WaitGroup
		for part := range uint64(2) {
			loaders.Go(func() { copyChunks(source, part, 2, l.Load) })
		}
		loaders.Wait()
	},
	"merge after lookups": func(l, source *Layer, _ int) {
		for _, h := range randomRun(rand.New(rand.NewPCG(1, 2)), 1000) {
			l.Contains(h) // maps the zero page
		}
		for range 2 {
			copyChunks(source, 0, 1, func(chunk []byte, offset uint64) { l.Or(chunk, offset) })
		}
	},
}

func eachFilling(t *testing.T, items int, check func(t *testing.T, l *Layer)) {
	for _, shape := range []Shape{Size(15e6, 0.01), Size(5e6, 1e-6), SizeRedisBloom(15e6, 0.01)} {
		source := mustNew(t, shape)
		addRandom(source, items)
		for name, fill := range fillings {
			t.Run(fmt.Sprint(name, "/", shape.Layout, "/", shape.Probes), func(t *testing.T) {
				l := mustNew(t, shape)
				defer l.Release()
				fill(l, source, items)
				check(t, l)
				if !bytes.Equal(l.bytes(), source.bytes()) {
					t.Error("the bits differ")
				}
			})
		}
		source.Release()
	}
}

func TestSparseLayerTakesOnlyThePagesOfItsBits(t *testing.T) {
	const items = 50
	eachFilling(t, items, func(t *testing.T, l *Layer) {
		u := usageOf(t, l)
		if most := items * uint64(l.probes) * uint64(os.Getpagesize()); u.resident == 0 || u.resident > most {
			t.Errorf("%d bytes are resident, want at most %d", u.resident, most)
		}
		// Without this flag, a system set to "always" would give huge pages.
		if _, err := os.Stat(hugePageSettings); err == nil && !strings.Contains(u.flags, " nh") {
			t.Errorf("huge pages are not forbidden:%s", u.flags)
		}
	})
}

func TestFilledLayerIsOnHugePages(t *testing.T) {
	if !canCollapse(t) {
		t.Skip("this system has no MADV_COLLAPSE, or no huge pages to give")
	}
	// The first leaves no page crowded, so the count of pages must tell.
	for _, items := range []int{1500, 100_000} {
		eachFilling(t, items, func(t *testing.T, l *Layer) {
			if l.mapping.phase.Load() == sparse {
				t.Fatal("the layer is still sparse")
			}
			// A full bitmap arrives on huge pages. Otherwise the collapses are paced by the clock, and further writes finish them.
			for paced := items == 1500 || strings.Contains(t.Name(), "adds"); paced && l.mapping.phase.Load() != settled; {
				time.Sleep(time.Until(l.mapping.restUntil))
				addRandom(l, 1)
			}
			if u := usageOf(t, l); u.huge+2*extentSize < l.size() {
				t.Errorf("%d of %d bytes are on huge pages", u.huge, l.size())
			}
		})
	}
}

func TestAnAddCollapsesOneExtentAtMost(t *testing.T) {
	if !canCollapse(t) {
		t.Skip("this system has no MADV_COLLAPSE, or no huge pages to give")
	}
	l, random := mustNew(t, Size(15e6, 0.01)), rand.New(rand.NewPCG(9, 10))
	defer l.Release()
	asked := func() (extents int) {
		for i := range l.mapping.extents {
			if l.mapping.extents[i].tries.Load() > 0 {
				extents++
			}
		}
		return extents
	}
	for l.mapping.phase.Load() != settled {
		before := asked()
		l.AddRun(randomRun(random, RunLength), All(RunLength))
		if n := asked() - before; n > 1 {
			t.Fatalf("one run dealt with %d extents", n)
		}
	}
}

// A dump that is cut short must not cost the size that its header claims.
func TestPartOfAFullBitmapTakesOnlyItsExtents(t *testing.T) {
	l := mustNew(t, Size(500e6, 0.01))
	defer l.Release()
	for range 100 {
		l.Or(randomBytes(4, ChunkSize), 5*extentSize)
	}
	if u := usageOf(t, l); u.resident > 2*extentSize {
		t.Errorf("%d bytes are resident", u.resident)
	}
}

func TestLargerPagesAreNeverMadeHuge(t *testing.T) {
	if os.Getpagesize() == pageSize {
		t.Skip("this needs pages of 16 or 64 KiB, as from qemu-aarch64 -p 65536")
	}
	l := mustNew(t, Size(15e6, 0.01))
	defer l.Release()
	l.Or(randomBytes(5, ChunkSize), 2*extentSize)
	if allowHugePages(l.mapping.memory) || l.mapping.phase.Load() != settled {
		t.Error("a dense bitmap asks for huge pages")
	}
}
