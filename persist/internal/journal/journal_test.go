package journal

import (
	"bytes"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"pgregory.net/rapid"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
	"github.com/bloomd-io/bloomd/persist/internal/disk"
)

var must = testenv.Must

func testOptions(fs vfs.FS) Options {
	return Options{FS: fs, Dir: "/journal", Logger: slog.New(slog.DiscardHandler), FirstSegmentSize: 8192}
}

func create(t testenv.Test, fs vfs.FS) *Journal {
	start, err := Create(fs, "/journal")
	must(t, err)
	j, _, err := reopen(fs, start)
	must(t, err)
	return j
}

func reopen(fs vfs.FS, start Start) (j *Journal, records []string, err error) {
	j, err = Open(testOptions(fs), start, func(record []byte, _ uint64) error {
		records = append(records, string(record))
		return nil
	})
	return j, records, err
}

// written returns the first segment as it stands after each record, which has been waited for.
func written(t testenv.Test, lazy bool, records ...string) [][]byte {
	return images(t, !lazy, lazy, records)
}

// unsynced is written without syncs, into a segment of either kind.
func unsynced(t testenv.Test, filled bool, records ...string) [][]byte {
	return images(t, filled, true, records)
}

func images(t testenv.Test, filled, lazy bool, records []string) (images [][]byte) {
	fs := vfs.NewMem()
	j := create(t, fs)
	j.SetLazy(!filled)
	must(t, j.Claim(keyspace.Claim{}, nil))
	j.SetLazy(lazy)
	for _, record := range records {
		must(t, j.Wait(j.Append([]byte(record))))
		image, err := disk.Read(fs, j.segmentPath(1))
		must(t, err)
		images = append(images, image)
	}
	must(t, j.Close())
	return images
}

func withSegment(t testenv.Test, image []byte) (vfs.FS, Start) {
	fs := vfs.NewMem()
	start, err := Create(fs, "/journal")
	must(t, err)
	options := testOptions(fs)
	must(t, fs.Rename(options.markerPath(0), options.markerPath(1)))
	must(t, disk.Write(fs, options.segmentPath(1), disk.Bytes(bytes.Clone(image))))
	return fs, start
}

func replaySegment(t testenv.Test, image []byte) ([]string, error) {
	j, records, err := reopen(withSegment(t, image))
	if err == nil {
		must(t, j.Close())
	}
	return records, err
}

var threeRecords = []string{"first", strings.Repeat("second", 200), strings.Repeat("third", 150)}

func TestEveryFlipAndCutIsHarmlessOrRefused(t *testing.T) {
	for _, lazy := range []bool{false, true} {
		image := written(t, lazy, threeRecords...)[2]
		step := 1
		if testing.Short() {
			step = 29
		}
		for offset := 0; offset < 2400; offset += step {
			flipped := bytes.Clone(image)
			flipped[offset] ^= 0x10
			for harm, damaged := range map[string][]byte{"flip": flipped, "cut": image[:offset]} {
				records, err := replaySegment(t, damaged)
				if damage := (*disk.DamageError)(nil); !errors.As(err, &damage) && !slices.Equal(records, threeRecords) {
					t.Fatalf("lazy %t, %s at %d: %d records, error %v", lazy, harm, offset, len(records), err)
				}
			}
		}
	}
}

func TestSectorThatIsLostAfterItsSyncIsRefused(t *testing.T) {
	image := written(t, false, threeRecords...)[2]
	clear(image[3*sectorSize:][:sectorSize]) // within the last record
	if records, err := replaySegment(t, image); err == nil {
		t.Fatalf("started with %d records", len(records))
	}
}

func TestSyncedEndThatReadsAsZerosIsRefused(t *testing.T) {
	image := written(t, false, threeRecords...)[2]
	for from := 0; from < 2048; from += sectorSize {
		for _, to := range []int{2560, len(image)} { // with the mark, which tells of the sync
			zeroed := bytes.Clone(image)
			clear(zeroed[from:to])
			if records, err := replaySegment(t, zeroed); err == nil {
				t.Errorf("with zeros from %d to %d it started with %d records", from, to, len(records))
			}
		}
	}
}

func TestWhatLayBehindATornEndNeverJoinsTheStream(t *testing.T) {
	for _, filled := range []bool{false, true} {
		images := unsynced(t, filled, "first", strings.Repeat("torn", 300), "stale")
		torn := bytes.Clone(images[2])
		copy(torn[sectorSize:][:sectorSize], images[0][sectorSize:])
		fs, start := withSegment(t, torn)
		j, _, err := reopen(fs, start)
		must(t, err)
		must(t, j.Close())
		if image, err := disk.Read(fs, j.segmentPath(1)); err != nil || !bytes.Equal(image[3*headerSize:], images[0][3*headerSize:]) {
			t.Errorf("filled %t: the segment is not as it was after its first record: %v", filled, err)
		}
	}
}

func TestGrantedClaimsNeedNoMoreSpace(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		j := create(t, vfs.NewMem())
		j.growMu.Lock()
		j.PermitSpare = func(int64) error { return errors.New("no room") }
		j.growMu.Unlock()
		var granted []int64
		for range 60 {
			if size := int64(rapid.SampledFrom([]int{1, 33, 500, 3000, 9000}).Draw(t, "size")); rapid.Bool().Draw(t, "claim") {
				purpose := keyspace.Purpose(rapid.IntRange(0, int(keyspace.FreeAll)).Draw(t, "purpose"))
				must(t, j.Claim(keyspace.Claim{Bytes: size + keyspace.FramingBytes, Purpose: purpose}, nil))
				granted = append(granted, size)
			} else if len(granted) > 0 {
				i, held := rapid.IntRange(0, len(granted)-1).Draw(t, "which"), j.DiskBytes()
				j.Append(make([]byte, granted[i]))
				j.Unclaim(granted[i] + keyspace.FramingBytes)
				if granted = slices.Delete(granted, i, i+1); rapid.Bool().Draw(t, "write") {
					must(t, j.Sync())
				}
				if j.DiskBytes() != held {
					t.Fatalf("the journal grew from %d to %d bytes", held, j.DiskBytes())
				}
			}
		}
		must(t, j.Close())
	})
}

func TestSectorsLostInAnyOrderSinceTheLastSyncAreATornEnd(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		records := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) string {
			return strings.Repeat(rapid.SampledFrom([]string{"x", "\x00"}).Draw(t, "byte"), rapid.IntRange(1, 1100).Draw(t, "length"))
		}), 1, 6).Draw(t, "records")
		images := unsynced(t, rapid.Bool().Draw(t, "filled"), records...)
		crashed := bytes.Clone(images[0])
		for offset := 0; offset < len(crashed); offset += sectorSize {
			copy(crashed[offset:][:sectorSize], rapid.SampledFrom(images).Draw(t, "version")[offset:])
		}
		got, err := replaySegment(t, crashed)
		if err != nil || len(got) == 0 || !slices.Equal(got, records[:len(got)]) {
			t.Fatalf("%d records, error %v", len(got), err)
		}
	})
}

func TestWriteThatStopsAtAnyByteIsATornEnd(t *testing.T) {
	kinds := [][][]byte{unsynced(t, false, threeRecords...), unsynced(t, true, threeRecords...)}
	for offset := 1300; offset < 2200; offset += 3 {
		images := kinds[offset%2]
		got, err := replaySegment(t, slices.Concat(images[2][:offset], images[1][offset:]))
		if err != nil || len(got) < 2 || !slices.Equal(got, threeRecords[:len(got)]) {
			t.Fatalf("at %d: %d records, error %v", offset, len(got), err)
		}
	}
}

func TestRecordsOfAnySizeComeBackFromAnyCheckpoint(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		fs := vfs.NewMem()
		j, start := create(t, fs), Start{Segment: 1}
		var want []string
		appendSome := func() {
			for _, size := range rapid.SliceOfN(rapid.SampledFrom([]int{1, 31, 127, 128, 3000, 8128, 20_000}), 0, 5).Draw(t, "sizes") {
				want = append(want, strings.Repeat(string(rune('a'+len(want)%26)), size))
				if position := j.Append([]byte(want[len(want)-1])); rapid.Bool().Draw(t, "wait") {
					must(t, j.Wait(position))
				}
			}
		}
		for range rapid.IntRange(0, 3).Draw(t, "snapshots") {
			appendSome()
			cut := uint64(j.Tail())
			want = nil
			appendSome()
			var err error
			start, err = j.Checkpoint(cut)
			must(t, err)
			j.Release(start)
		}
		appendSome()
		must(t, j.Close())
		j, got, err := reopen(fs, start)
		must(t, err)
		must(t, j.Close())
		if !slices.Equal(got, want) {
			t.Fatalf("%d records, want %d", len(got), len(want))
		}
	})
}

func FuzzReplay(f *testing.F) {
	f.Add(written(f, false, "first", "second")[1][:256])
	f.Fuzz(func(t *testing.T, image []byte) {
		records, err := replaySegment(t, image)
		if damage := (*disk.DamageError)(nil); err != nil && !errors.As(err, &damage) {
			t.Fatalf("not reported as damage: %v", err)
		}
		for _, record := range records {
			if !bytes.Contains(image, []byte(record)) {
				t.Fatalf("the record %q is not in the file", record)
			}
		}
	})
}

func BenchmarkAppend(b *testing.B) {
	dir := b.TempDir()
	start, err := Create(vfs.Default, dir)
	must(b, err)
	j, err := Open(Options{FS: vfs.Default, Dir: dir, Logger: slog.Default()}, start, nil)
	must(b, err)
	defer j.Close()
	j.SetLazy(true)
	record := make([]byte, 22) // one add
	for i := 0; b.Loop(); i++ {
		if position := j.Append(record); i%512 == 0 {
			must(b, j.Wait(position))
		}
	}
}
