package bloom_test

import (
	"bytes"
	"encoding"
	"encoding/base64"
	"encoding/gob"
	"encoding/json"
	"encoding/xml"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/bloomd-io/bloomd/bloom"
	"github.com/bloomd-io/bloomd/scalable"
)

// A filter is a pointer to the Filter of either package, whose encodings are the same.
type filter[F any] interface {
	*F
	encoding.BinaryMarshaler
	encoding.TextMarshaler
	encoding.TextUnmarshaler
	ContainsString(string) bool
}

func encoded(t *testing.T, f encoding.BinaryMarshaler) []byte {
	t.Helper()
	data, err := f.MarshalBinary()
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func samples(t *testing.T) (*bloom.Filter, *scalable.Filter) {
	fixed, grown := mustNew(t, 1000, 1e-4), new(scalable.Filter)
	fixed.AddStrings(ids(0, 1000), nil)
	if _, err := grown.AddStrings(ids(0, 1000), nil); err != nil {
		t.Fatal(err)
	}
	return fixed, grown
}

type document[F any] struct {
	Value, Zero     F
	Pointer, Absent *F
	List            []F
	Map             map[string]F `xml:"-"`
}

func TestEncodersKeepAFilterHoweverItIsHeld(t *testing.T) {
	fixed, grown := samples(t)
	t.Run("bloom", func(t *testing.T) { checkEncoders(t, fixed) })
	t.Run("scalable", func(t *testing.T) { checkEncoders(t, grown) })
}

func checkEncoders[F any, P filter[F]](t *testing.T, f P) {
	gobMarshal := func(value any) ([]byte, error) {
		var buffer bytes.Buffer
		err := gob.NewEncoder(&buffer).Encode(value)
		return buffer.Bytes(), err
	}
	gobUnmarshal := func(data []byte, value any) error { return gob.NewDecoder(bytes.NewReader(data)).Decode(value) }
	for name, codec := range map[string]struct {
		marshal   func(any) ([]byte, error)
		unmarshal func([]byte, any) error
	}{"json": {json.Marshal, json.Unmarshal}, "xml": {xml.Marshal, xml.Unmarshal}, "gob": {gobMarshal, gobUnmarshal}} {
		type named document[F] // XML cannot name a generic type
		var zero F
		sent := named{Value: *f, Pointer: f, List: []F{*f, zero}, Map: map[string]F{"key": *f, "zero": zero}}
		// The fields of a struct that is passed by value have no address.
		for _, given := range []any{sent, &sent} {
			var got named
			data, err := codec.marshal(given)
			if err = errors.Join(err, codec.unmarshal(data, &got)); err != nil {
				t.Fatalf("%s of a %T: %v", name, given, err)
			}
			copies := []F{got.Value, *got.Pointer, got.List[0]}
			if name != "xml" {
				copies = append(copies, got.Map["key"])
			}
			for i := range copies {
				if read := P(&copies[i]); !read.ContainsString("999") || !bytes.Equal(encoded(t, read), encoded(t, f)) {
					t.Errorf("%s of a %T: filter %d came back changed", name, given, i)
				}
			}
			empty := encoded(t, P(new(F)))
			if got.Absent != nil || !bytes.Equal(encoded(t, P(&got.Zero)), empty) || !bytes.Equal(encoded(t, P(&got.List[1])), empty) {
				t.Errorf("%s of a %T: a nil or zero filter came back changed", name, given)
			}
		}
	}
}

func TestTextIsTheFileInBase64AndBadTextChangesNothing(t *testing.T) {
	fixed, grown := samples(t)
	t.Run("bloom", func(t *testing.T) { checkText(t, fixed) })
	t.Run("scalable", func(t *testing.T) { checkText(t, grown) })
	if text, _ := grown.MarshalText(); fixed.UnmarshalText(text) == nil {
		t.Error("a growing filter replaced a fixed one")
	}
}

func checkText[F any, P filter[F]](t *testing.T, f P) {
	want := encoded(t, f)
	text := base64.StdEncoding.EncodeToString(want)
	if got, err := f.MarshalText(); err != nil || string(got) != text {
		t.Errorf("the text is %.40q: %v", got, err)
	}
	read := P(new(F))
	if err := read.UnmarshalText([]byte("\n  " + text[:76] + "\r\n" + text[76:] + "\n")); err != nil {
		t.Errorf("wrapped text: %v", err)
	}
	for _, bad := range []string{"", "{}", "AAAA", text[:len(text)-4], text[1:], strings.ToLower(text)} {
		if err := read.UnmarshalText([]byte(bad)); !errors.Is(err, bloom.ErrBadData) {
			t.Errorf("%.40q: %v", bad, err)
		}
	}
	if json.Unmarshal([]byte("{}"), read) == nil {
		t.Error("an empty JSON object passed for a filter")
	}
	if !bytes.Equal(encoded(t, read), want) {
		t.Error("a failed read changed the filter")
	}
}

func TestZeroFilterIsTheDocumentedOne(t *testing.T) {
	var zero, read bloom.Filter
	made := mustNew(t, 100, 0.01)
	if zero.ContainsString("0") {
		t.Error("the zero filter holds an item")
	}
	for _, items := range [][]string{nil, ids(0, 50), ids(0, 300)} {
		zero.AddStrings(items, nil)
		made.AddStrings(items, nil)
		data := encoded(t, &zero)
		if err := read.UnmarshalBinary(data); err != nil || !bytes.Equal(data, encoded(t, made)) {
			t.Errorf("with %d items it differs from New(100, 0.01): %v", len(items), err)
		}
	}
	if err := errors.Join(made.Merge(new(bloom.Filter)), new(bloom.Filter).Merge(mustNew(t, 100, 0.01)), zero.Clear()); err != nil {
		t.Error(err)
	}
}

func TestFirstAddsToAZeroFilterMayRace(t *testing.T) {
	for range 100 {
		var f bloom.Filter
		var adders sync.WaitGroup
		items, found := ids(0, 4), make([]bool, 4)
		for _, item := range items {
			adders.Go(func() { f.AddString(item) })
		}
		adders.Wait()
		if f.ContainsStrings(items, found); slices.Contains(found, false) {
			t.Fatalf("found %v", found)
		}
	}
}

// The first release wrote testdata/version1.gob: a struct with the fields below, each given the ids from 0 to 299.
func TestVersion1GobOpens(t *testing.T) {
	data, err := os.ReadFile("testdata/version1.gob")
	if err != nil {
		t.Fatal(err)
	}
	var stored struct {
		Fixed   bloom.Filter
		Growing *scalable.Filter
		Zero    *scalable.Filter // was a zero bloom.Filter, which that release wrote as one that grows
	}
	if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&stored); err != nil {
		t.Fatal(err)
	}
	for _, item := range ids(0, 300) {
		if !stored.Fixed.ContainsString(item) || !stored.Growing.ContainsString(item) || !stored.Zero.ContainsString(item) {
			t.Fatalf("%s is denied", item)
		}
	}
}
