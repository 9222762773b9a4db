package inspect

import (
	"database/sql"
	"encoding/json"
	"math/big"
	"net"
	"net/netip"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// lost returns the field that JSON changes in value, or "kept".
func lost[T any](value T) string {
	data, err := json.Marshal(&value)
	var decoded T
	if err == nil {
		err = json.Unmarshal(data, &decoded)
	}
	if err != nil {
		return err.Error()
	}
	if field, differs := Difference(&value, &decoded); differs {
		return field
	}
	return "kept"
}

// An entity is equal to any with its id, and hides its password.
type entity struct {
	ID       int
	Password string
}

func (e entity) Equal(other entity) bool      { return e.ID == other.ID }
func (e entity) MarshalJSON() ([]byte, error) { return json.Marshal(map[string]int{"ID": e.ID}) }

type node struct {
	Children []*node
	parent   *node
}

type base struct{ Created time.Time }

func TestDifferenceNamesWhatJSONLoses(t *testing.T) {
	type optional struct {
		Tags []string `json:",omitempty"`
		Raw  json.RawMessage
	}
	type stamped struct {
		time.Time // whose MarshalJSON encodes the whole struct
		Price     int
	}
	type embedding struct{ base }
	type hidden struct {
		at time.Time
		do func()
	}
	tree := &node{Children: []*node{{}}}
	tree.Children[0].parent = tree
	for i, c := range [][2]string{
		{lost(time.Now()), "kept"},
		{lost(map[string]time.Time{"at": time.Now().In(time.FixedZone("east", 3600))}), "kept"},
		{lost(embedding{base{time.Now()}}), "kept"},
		{lost(sql.Null[time.Time]{V: time.Now(), Valid: true}), "kept"},
		{lost([]*big.Int{new(big.Int).Lsh(big.NewInt(1), 100), big.NewInt(0), nil}), "kept"},
		{lost(big.NewRat(4, 2)), "kept"},
		{lost(net.IP{192, 0, 2, 1}), "kept"},
		{lost(netip.MustParseAddr("2001:db8::1")), "kept"},
		{lost(optional{Tags: []string{}, Raw: json.RawMessage(`{"a": "<b>"}`)}), "kept"},
		{lost(hidden{}), "kept"},
		{lost[any]([]any{1.5, "a", nil, true}), "kept"},

		{lost(optional{}), ".Raw"}, // it comes back as the text null
		{lost(stamped{time.Now(), 1250}), ".Price"},
		{lost(entity{1, "hunter2"}), ".Password"},
		{lost(hidden{do: func() {}}), ".do"},
		{lost(hidden{at: time.Unix(1, 0)}), ".at.ext"},
		{lost(tree), ".Children[].parent"},
		{lost[any]([]any{1}), "[]"},
		{lost[any](time.Now()), ""},
		{lost(map[string]int{"\xff": 1}), "[]"},
	} {
		if c[0] != c[1] {
			t.Errorf("case %d: got %q, want %q", i, c[0], c[1])
		}
	}
}

func TestDifferenceAgreesWithDeepEqual(t *testing.T) {
	type value struct {
		A *int8
		B [2]bool
		C struct{ D *bool }
	}
	rapid.Check(t, func(t *rapid.T) {
		a, b := rapid.Make[value]().Draw(t, "a"), rapid.Make[value]().Draw(t, "b")
		for _, other := range []value{a, b, {a.A, a.B, b.C}, {b.A, a.B, a.C}} {
			if _, differs := Difference(&a, &other); differs == reflect.DeepEqual(a, other) {
				t.Fatalf("for %+v and %+v, got %v", a, other, differs)
			}
		}
	})
}

func sizeOf[T any](value T) int { return Size(&value) }

func TestSizeFollowsWhatAValueOwns(t *testing.T) {
	const n = 100_000
	text, buffer := strings.Repeat("x", n), make([]byte, 1, n)
	type private struct {
		sync.Mutex
		parts map[int]any
	}
	type nested struct{ Rows [1][]struct{ Text *string } }
	ring := make([]any, 2)
	ring[0], ring[1] = ring, text
	var loop any
	loop = &loop
	for i, size := range []int{
		sizeOf(text), sizeOf(buffer), sizeOf(make([]int64, n/8)), sizeOf(ring),
		sizeOf(&private{parts: map[int]any{0: text}}),
		sizeOf(nested{[1][]struct{ Text *string }{{{&text}, {&text}}}}),
		n + sizeOf(loop) + sizeOf(time.Now()) + sizeOf((*private)(nil)),
	} {
		if size < n || size > n+1000 {
			t.Errorf("case %d: got %d bytes, want about %d", i, size, n)
		}
	}
}

// Reading the map would be a race, and at times a fatal error.
func TestSizeLeavesSharedStateAlone(t *testing.T) {
	type pool struct {
		sync.Mutex
		conns map[int]string
	}
	shared := &pool{conns: map[int]string{0: strings.Repeat("x", 100_000)}}
	if size := sizeOf(struct{ session struct{ pool *pool } }{struct{ pool *pool }{shared}}); size > 100 {
		t.Errorf("got %d bytes", size)
	}
}

func TestDescriptionsDifferWithTheStructure(t *testing.T) {
	type id int
	seen := map[string]reflect.Type{}
	for _, value := range []any{
		0, int64(0), id(0), "", [1]int{}, [2]int{}, []int{}, new(int), map[int]string{}, map[string]int{}, node{},
		struct{ A, B int }{}, struct{ B, A int }{}, struct{ A int }{}, struct {
			A int `json:"a"`
		}{},
	} {
		typ := reflect.TypeOf(value)
		if other, taken := seen[Describe(typ)]; taken {
			t.Errorf("%v and %v are both %q", typ, other, Describe(typ))
		}
		seen[Describe(typ)] = typ
	}
}
