package lines

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
)

func readAll(text io.Reader, trim bool) (items []string, err error) {
	r, err := NewReader(text, trim)
	for err == nil {
		var item []byte
		if item, err = r.Next(); err == nil {
			items = append(items, string(item))
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return items, err
}

func TestItemsAreNeitherSplitNorTrimmedWrongly(t *testing.T) {
	long := strings.Repeat("x", 2*bufferSize+1)
	for text, want := range map[string][]string{
		"":                            nil,
		"\uFEFF":                      nil,
		"a":                           {"a"},
		"a\r":                         {"a"},
		"a\r\r\nb\n\rc":               {"a", "b", "c"},
		"a\rb\rc":                     {"a", "b", "c"},
		"a\rb\nc\rd":                  {"a\rb", "c\rd"},
		"\uFEFFa\n\uFEFFb\uFEFF\n":    {"a", "b\uFEFF"},
		" a \n\t\n#b\n\"c\",d\n":      {" a ", "#b", `"c",d`},
		"a\x00b\n\xff\xfe\n":          {"a\x00b", "\xff\xfe"},
		"\uFEFF\xe9\n":                {"\xe9"},
		"a\u2028b\u0085c\vd\fe\n":     {"a\u2028b\u0085c\vd\fe"},
		long + "\r\n" + long + "\na":  {long, long, "a"},
		long[:bufferSize-1] + "\r\nb": {long[:bufferSize-1], "b"},
	} {
		if got, err := readAll(strings.NewReader(text), false); err != nil || !slices.Equal(got, want) {
			t.Errorf("%.40q gave %.40q, %v", text, got, err)
		}
	}
	if got, _ := readAll(strings.NewReader(" a b\t\r\n \n"), true); !slices.Equal(got, []string{"a b"}) {
		t.Errorf("trimming gave %q", got)
	}
}

func TestEveryWayToSaveATextGivesItsItems(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		items := rapid.SliceOf(rapid.StringMatching(` ?[a-z,é世😀\x{0A0D}]{1,9} ?`)).Draw(t, "items")
		end := rapid.SampledFrom([]string{"\n", "\r\n", "\r", "\n\n", "\r\n\r\n"}).Draw(t, "line end")
		text := strings.Join(items, end) + strings.Repeat(end, rapid.IntRange(0, 2).Draw(t, "last ends"))
		encodings := []func(string) (string, error){
			unicode.UTF8.NewEncoder().String, unicode.UTF8BOM.NewEncoder().String,
			unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String,
			unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String,
		}
		text, err := encodings[rapid.IntRange(0, len(encodings)-1).Draw(t, "encoding")](text)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := readAll(iotest.OneByteReader(strings.NewReader(text)), false); err != nil || !slices.Equal(got, items) {
			t.Fatalf("%q gave %q, %v", text, got, err)
		}
	})
}

func TestWhatIsNotTextIsRefused(t *testing.T) {
	for _, text := range []string{"a\x00\n\x00", "\x00a\x00\n", "\xff\xfe\x00\x00a\x00\x00\x00\n\x00\x00\x00", "\x1f\x8b\x08", "PK\x03\x04"} {
		if items, err := readAll(strings.NewReader(text), false); err == nil {
			t.Errorf("%q gave %q", text, items)
		}
	}
}

func TestALineCutByAReadErrorIsNoItem(t *testing.T) {
	broken := errors.New("broken")
	items, err := readAll(io.MultiReader(strings.NewReader("whole\nhal"), iotest.ErrReader(broken)), false)
	if !errors.Is(err, broken) || !slices.Equal(items, []string{"whole"}) {
		t.Errorf("got %q, %v", items, err)
	}
}

func FuzzItemsHaveNoLineEnds(f *testing.F) {
	f.Add([]byte("\uFEFFa\r\n\rb\n"))
	f.Add([]byte("\xff\xfea\x00\r\x00\n\x00"))
	f.Fuzz(func(t *testing.T, text []byte) {
		items, _ := readAll(bytes.NewReader(text), false)
		for _, item := range items {
			if item == "" || strings.Contains(item, "\n") || strings.Trim(item, "\r") != item || strings.HasPrefix(item, "\uFEFF") {
				t.Fatalf("%q gave the item %q", text, item)
			}
		}
	})
}
