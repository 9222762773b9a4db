package layer

import (
	"bytes"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"
)

// similarRun returns hashes that share most of their positions, so that some are covered by several others together.
func similarRun(random *rand.Rand, n int) []Hash {
	run := randomRun(random, n)
	for i := range run {
		run[i].B &= 1 | 32<<positionBits | 1<<(blockShift-1) | 1<<blockShift
	}
	return run
}

func TestAListAnswersAsItsBitmap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		probes := rapid.SampledFrom([]uint16{1, 1, 1, 2, 5}).Draw(t, "probes")
		shape := Shape{Probes: probes, Bytes: rapid.SampledFrom([]uint64{1, 3, 100}).Draw(t, "blocks") * uint64(probes) * blockBytes}
		newRun := rapid.SampledFrom([]func(*rand.Rand, int) []Hash{randomRun, similarRun}).Draw(t, "hashes")
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		listed, plain := mustNew(t, shape), mustNew(t, shape)
		plain.expand()
		for range 6 {
			run := newRun(random, RunLength)
			wanted := random.Uint64() & All(1+random.IntN(3))
			if got, want := listed.AddRun(run, wanted), plain.AddRun(run, wanted); got != want {
				t.Fatalf("added %b, and to the bitmap %b", got, want)
			}
			wanted = random.Uint64()
			if got, want := listed.ContainsRun(run, wanted), plain.ContainsRun(run, wanted); got != want {
				t.Fatalf("found %b, and in the bitmap %b", got, want)
			}
			for _, h := range run {
				if listed.Contains(h) != plain.Contains(h) {
					t.Fatalf("the answers for %x differ", h)
				}
			}
			offset, part := random.Uint64N(shape.Bytes), bytes.Repeat([]byte{0xff}, 1+random.IntN(200))
			if n := listed.Read(part, offset); n != min(len(part), int(shape.Bytes-offset)) || !bytes.HasPrefix(plain.bytes()[offset:], part[:n]) {
				t.Fatalf("read %x at %d", part[:n], offset)
			}
			if listed.Sample() != plain.Sample() || !listed.Covers(plain) || !plain.Covers(listed) {
				t.Fatal("the bits differ")
			}

			// The next round goes on with a loaded copy, half of the time.
			loaded, chunk := mustNew(t, shape), make([]byte, ChunkSize)
			source := []*Layer{listed, plain}[random.IntN(2)]
			if size := source.ReadChunk(0, chunk); size > 0 && !loaded.LoadChunk(0, chunk[:size]) {
				t.Fatalf("the chunk %x was refused", chunk[:size])
			}
			if !bytes.Equal(loaded.bytes(), plain.bytes()) || listed.listed() && !loaded.listed() {
				t.Fatalf("loaded %x, as a list: %v", loaded.bytes(), loaded.listed())
			}
			if random.IntN(2) == 0 {
				listed = loaded
			}
		}
	})
}

func TestADefaultLayerGetsItsBitmapWithTheFifthItem(t *testing.T) {
	l, run := mustNew(t, Size(100, 0.008)), randomRun(rand.New(rand.NewPCG(1, 2)), 5)
	for i := range run {
		if l.AddRun(run, All(i+1)); l.listed() != (i < 4) {
			t.Errorf("with %d items, listed is %v", i+1, l.listed())
		}
	}
}

func TestBitsThatNoProbeSetsAreLoadedAsTheyAre(t *testing.T) {
	l, bitmap := mustNew(t, Size(100, 0.008)), make([]byte, Size(100, 0.008).Bytes)
	if l.Or(bitmap, 0) || !l.listed() {
		t.Error("zeros changed the layer")
	}
	if bitmap[70] = 4; !l.Or(bitmap, 0) || !bytes.Equal(l.bytes(), bitmap) {
		t.Errorf("loaded %x", l.bytes())
	}
}

func TestAStoredListIsPinnedAndChecked(t *testing.T) {
	shape, chunk := Shape{Probes: 1, Bytes: 3 * blockBytes}, make([]byte, ChunkSize)
	l := mustNew(t, shape)
	l.AddRun([]Hash{{A: 1 << 63, B: 0xffff_0605_0403_0201}}, 1)
	const probe = "\x01\x02\x03\x04\x05\x06\x02\x00"
	if got := chunk[:l.ReadChunk(0, chunk)]; string(got) != probe {
		t.Errorf("stored %x", got)
	}
	for _, bad := range []string{"", probe[1:], strings.Repeat(probe, 5), probe[:6] + "\x00\x00", probe[:6] + "\x04\x00"} {
		if mustNew(t, shape).LoadChunk(0, []byte(bad)) {
			t.Errorf("%x was loaded", bad)
		}
	}
	if mustNew(t, shape).LoadChunk(1, []byte(probe)) || mustNew(t, SizeRedisBloom(100, 0.01)).LoadChunk(0, []byte(probe)) {
		t.Error("a list was loaded where none can be")
	}
}

func TestLookupsGoOnWhileAListBecomesABitmap(t *testing.T) {
	run := randomRun(rand.New(rand.NewPCG(3, 4)), 8)
	for range 300 {
		l := mustNew(t, Size(100, 0.008))
		var added atomic.Uint64
		var reader sync.WaitGroup
		reader.Go(func() {
			for held := uint64(0); held != All(len(run)); {
				held = added.Load()
				l.PrefetchItem(nil)
				SumRun(l, []string{"a"}, make([]Hash, 1), false)
				if l.ContainsRun(run, held) != held || held != 0 && !l.Contains(run[0]) {
					t.Errorf("one of %b is denied", held)
				}
			}
		})
		for i := range run {
			l.AddRun(run, 1<<i)
			added.Or(1 << i)
		}
		reader.Wait()
	}
}
