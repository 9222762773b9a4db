package layer

import (
	"bytes"
	"math/rand/v2"
	"sync"
	"testing"

	"pgregory.net/rapid"
)

// Pages of zeros are neither written nor read, which must not show in any phase.
func TestMappedBitmapMatchesAPlainOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		shape := rapid.SampledFrom([]Shape{Size(1e6, 0.01), Size(1e6, 1e-9), SizeRedisBloom(1e6, 0.001)}).Draw(t, "shape")
		mapped, plain := mustNew(t, shape), *mustNew(t, shape)
		defer mapped.Release()
		plain.Release()
		plain.first = &make([]uint64, shape.Bytes/8)[0]
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		for range rapid.IntRange(1, 30).Draw(t, "steps") {
			offset := random.Uint64N(shape.Bytes)
			data := make([]byte, 1+random.Uint64N(min(shape.Bytes-offset, 3*pageSize)))
			if random.IntN(3) == 0 {
				run := randomRun(random, 1+random.IntN(4))
				if got, want := mapped.AddRun(run, All(len(run))), plain.AddRun(run, All(len(run))); got != want {
					t.Fatalf("added %b, want %b", got, want)
				}
				continue
			}
			for range []int{0, 1, 1, 1, 2, 2, 3, 9, 500}[random.IntN(9)] {
				data[random.IntN(len(data))] |= 1 << random.IntN(8)
			}
			for range 2 {
				if got, want := mapped.Or(data, offset), plain.Or(data, offset); got != want {
					t.Fatalf("Or at %d reported %v", offset, got)
				}
			}
		}
		offset := random.Uint64N(pageSize)
		read := bytes.Repeat([]byte{0xff}, int(shape.Bytes))
		if n := mapped.Read(read, offset); !bytes.Equal(read[:n], plain.bytes()[offset:]) {
			t.Fatalf("the bitmaps differ in phase %d", mapped.mapping.phase.Load())
		}
	})
}

// A merge reads its sources without their locks.
func TestReadBesideAddsSeesEveryEarlierAdd(t *testing.T) {
	onEachKernel(func() {
		for _, shape := range []Shape{Size(1e5, 0.01), Size(3e6, 0.01), SizeRedisBloom(1e5, 0.01)} {
			random := rand.New(rand.NewPCG(11, 12))
			source, copied, earlier := mustNew(t, shape), mustNew(t, shape), randomRun(random, RunLength)
			source.AddRun(earlier, All(RunLength))
			var adder sync.WaitGroup
			adder.Go(func() {
				for range 100 {
					source.AddRun(randomRun(random, RunLength), All(RunLength))
				}
			})
			chunk := make([]byte, ChunkSize)
			for offset := uint64(0); offset < shape.Bytes; offset += ChunkSize {
				copied.Or(chunk[:source.Read(chunk, offset)], offset)
			}
			adder.Wait()
			if found := copied.ContainsRun(earlier, All(RunLength)); found != All(RunLength) || !source.Covers(copied) {
				t.Errorf("%+v: the copy holds %b", shape, found)
			}
		}
	})
}
