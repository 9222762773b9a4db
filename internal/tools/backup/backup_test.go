package backup

import (
	"bufio"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
)

// Both leave out the filters, which a Reader never sees.
func write(labels ...Label) string {
	text := Start
	for _, label := range labels {
		text += string(label.Line())
	}
	return text + End(len(labels))
}

func read(text string) (labels []Label, err error) {
	r, err := NewReader(bufio.NewReader(strings.NewReader(text)))
	for err == nil {
		var label Label
		if label, err = r.Next(); err == nil {
			labels = append(labels, label)
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return labels, err
}

const pinned = "bloomd backup 1\nfilter 3 \"\\u00e9 \\\"\\n\\xff\" 4102444800000 2f7325a7\nend 1\n"

func TestTheFormatIsPinned(t *testing.T) {
	if got := write(Label{3, "é \"\n\xff", 4102444800000}); got != pinned {
		t.Errorf("wrote %q", got)
	}
}

func TestLabelsKeepAnyKey(t *testing.T) {
	label := rapid.Custom(func(t *rapid.T) Label {
		return Label{rapid.IntMin(0).Draw(t, "database"), string(rapid.SliceOf(rapid.Byte()).Draw(t, "key")), rapid.Int64Min(0).Draw(t, "expiry")}
	})
	rapid.Check(t, func(t *rapid.T) {
		labels := rapid.SliceOf(label).Draw(t, "labels")
		if got, err := read(write(labels...)); err != nil || !slices.Equal(got, labels) {
			t.Fatalf("read %v, %v", got, err)
		}
	})
}

func TestEveryCutAndEveryFlippedBitIsNoticed(t *testing.T) {
	damaged := []string{pinned + "x"}
	for i := range len(pinned) {
		damaged = append(damaged, pinned[:i])
		for bit := range 8 {
			damaged = append(damaged, pinned[:i]+string([]byte{pinned[i] ^ 1<<bit})+pinned[i+1:])
		}
	}
	for _, text := range damaged {
		if _, err := read(text); !errors.Is(err, dump.ErrBadData) {
			t.Errorf("%q gave %v", text, err)
		}
	}
}

func TestDamageIsNoticedWithoutReadingOnToALineEnd(t *testing.T) {
	for _, start := range []string{magic, Start, Start + `filter 0 "key`, Start + "end "} {
		for _, filler := range []string{"\x00", "\xff", "x"} {
			if filler == "x" && strings.HasSuffix(start, "key") {
				continue // A key may be that long.
			}
			rest := strings.NewReader(strings.Repeat(filler, 1<<20))
			r, err := NewReader(bufio.NewReader(io.MultiReader(strings.NewReader(start), rest)))
			if err == nil {
				_, err = r.Next()
			}
			if read := rest.Size() - int64(rest.Len()); !errors.Is(err, dump.ErrBadData) || read > 1<<16 {
				t.Errorf("after %q it read %d times %q, and gave %v", start, read, filler, err)
			}
		}
	}
}

func TestAKeyMayBeLongerThanTheBuffer(t *testing.T) {
	label := Label{Key: strings.Repeat("k\x00", 100_000)}
	if got, err := read(write(label)); err != nil || !slices.Equal(got, []Label{label}) {
		t.Errorf("read %d labels: %v", len(got), err)
	}
}

func FuzzOnlyWhatWasWrittenIsRead(f *testing.F) {
	f.Add(pinned)
	f.Fuzz(func(t *testing.T, text string) {
		if labels, err := read(text); err == nil && write(labels...) != text {
			t.Fatalf("%q was read as %v", text, labels)
		}
	})
}
