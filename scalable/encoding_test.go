package scalable_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"testing"
	"testing/iotest"
	"time"

	"github.com/bloomd-io/bloomd/scalable"
)

func sample(t testing.TB) *scalable.Filter {
	f := mustNew(t, scalable.Options{ErrorRate: 1e-4, Capacity: 50, Expansion: 3})
	mustAdd(t, f, ids(0, 120))
	return f
}

// Users' files look like this one, so it must always open and answer.
func TestVersion1FileOpens(t *testing.T) {
	golden, err := os.ReadFile("testdata/version1.bloom")
	if err != nil {
		t.Fatal(err)
	}
	var f scalable.Filter
	if err := f.UnmarshalBinary(golden); err != nil {
		t.Fatal(err)
	}
	want := scalable.Options{ErrorRate: 1e-4, Capacity: 50, Expansion: 3}
	if held := present(&f, ids(0, 1000)); held != 120 || f.Count() != 120 || f.Layers() != 2 || f.Options() != want {
		t.Errorf("holds %d, counts %d in %d layers, with %+v", held, f.Count(), f.Layers(), f.Options())
	}
	if !bytes.Equal(encoded(t, sample(t)), golden) {
		t.Error("the same items no longer give the same file")
	}
}

func TestFiltersFollowEachOtherInAStream(t *testing.T) {
	large := mustNew(t, scalable.Options{Capacity: 7_000_000})
	windowed := mustNew(t, scalable.Options{Window: time.Hour})
	mustAdd(t, large, ids(0, 1000))
	mustAdd(t, windowed, ids(0, 1000))
	filters := []*scalable.Filter{sample(t), large, windowed}
	var stream bytes.Buffer
	for _, f := range filters {
		before := stream.Len()
		if n, err := f.WriteTo(&stream); err != nil || int(n) != stream.Len()-before {
			t.Fatalf("wrote %d bytes: %v", n, err)
		}
	}
	var read scalable.Filter
	for _, f := range filters {
		n, err := read.ReadFrom(iotest.HalfReader(&stream))
		if want := encoded(t, f); err != nil || int(n) != len(want) || !bytes.Equal(encoded(t, &read), want) {
			t.Fatalf("%+v: read %d bytes: %v", f.Options(), n, err)
		}
	}
	if _, err := read.ReadFrom(&stream); !errors.Is(err, io.EOF) {
		t.Errorf("at the end: %v", err)
	}
}

func TestEveryDamageIsRefused(t *testing.T) {
	f := sample(t)
	good := encoded(t, f)
	damaged := [][]byte{append(bytes.Clone(good), 0)}
	for i := range good {
		flipped := bytes.Clone(good)
		flipped[i] ^= 1 << (i % 8)
		damaged = append(damaged, flipped, good[:i])
	}
	for i, data := range damaged {
		if err := f.UnmarshalBinary(data); !errors.Is(err, scalable.ErrBadData) {
			t.Fatalf("damage %d: %v", i, err)
		}
	}
	if !bytes.Equal(encoded(t, f), good) {
		t.Error("a failed read changed the filter")
	}
}

type writerFunc func([]byte) (int, error)

func (w writerFunc) Write(data []byte) (int, error) { return w(data) }

// Bits added during a write must be counted, or the copy would be overfilled later.
func TestAddsDuringAWriteAreCounted(t *testing.T) {
	f := mustNew(t, scalable.Options{ErrorRate: 1e-9, Capacity: 1000})
	mustAdd(t, f, ids(0, 10))
	var file bytes.Buffer
	if _, err := f.WriteTo(writerFunc(func(data []byte) (int, error) {
		mustAdd(t, f, ids(0, 5000))
		return file.Write(data)
	})); err != nil {
		t.Fatal(err)
	}
	var read scalable.Filter
	if _, err := read.ReadFrom(&file); err != nil || present(&read, ids(0, 5000)) != 1000 || read.Count() != 1000 {
		t.Errorf("the copy counts %d: %v", read.Count(), err)
	}
}
