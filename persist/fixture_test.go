package persist

import (
	"flag"
	"os"
	"slices"
	"testing"

	"github.com/bloomd-io/bloomd/internal/filter/layer"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/keyspace"
)

var writeFixture = flag.String("write-fixture", "", "write a data directory of the present format here")

const fixtureExpiry = 4_000_000_000_000

// TestWriteFixture adds a fixture for a new format. That of an old one is never written again.
func TestWriteFixture(t *testing.T) {
	if *writeFixture == "" {
		t.Skip("needs -write-fixture")
	}
	options := standard(nil)
	options.Dir, options.segmentSize = *writeFixture, 8192
	n := open(t, options)
	reserveWith := func(key string, params stack.Params) change {
		return func(s *keyspace.Session) error { return s.Reserve([]byte(key), params) }
	}
	n.do(t,
		add("grown", 0, 250), add("deleted", 0, 10), add("deleted later", 0, 10), add("old name", 0, 10),
		reserveWith("imported", stack.Params{ErrorRate: 0.001, Capacity: 100, Expansion: 2, Layout: layer.RedisBloom}), add("imported", 0, 50),
		reserveWith("window", stack.Params{ErrorRate: 0.001, Capacity: 100, Expansion: 2, Window: stack.MaxWindow}), add("window", 0, 20))
	must(t, n.Save())
	n.do(t, remove("deleted"), reserve("part", 100), add("part", 0, 30))
	must(t, n.Save())
	n.do(t, add("grown", 250, 400), add("imported", 50, 150), add("window", 20, 40), remove("deleted later"),
		func(s *keyspace.Session) error { return s.Merge([]byte("merged"), [][]byte{[]byte("part")}, false) },
		func(s *keyspace.Session) error {
			_, err := s.Rename([]byte("old name"), []byte("new name"), false)
			return err
		},
		func(s *keyspace.Session) error {
			_, err := s.SetExpiry([]byte("part"), fixtureExpiry, func(int64) bool { return true })
			return err
		})
	must(t, n.CloseWithoutSave())
}

func TestDirectoryOfFormat1Opens(t *testing.T) {
	options := onDisk(t)
	must(t, os.CopyFS(options.Dir, os.DirFS("testdata/format-1")))
	for range 2 { // as it is, and after this version has written to it
		ks := newKeyspace()
		ks.Follow(true) // the window never closes
		store, err := Open(options, ks)
		must(t, err)
		checkFixture(t, ks.NewSession())
		must(t, store.Close())
	}
}

func checkFixture(t *testing.T, session *keyspace.Session) {
	filters := map[string]struct{ items, count, layers int }{
		"grown":    {400, 400, 3},
		"imported": {150, 150, 2},
		"window":   {40, 40, 1},
		"new name": {10, 10, 1},
		"part":     {30, 30, 1},
		"merged":   {30, 30, 1},
	}
	if session.Len() != len(filters) {
		t.Errorf("%d filters, want %d", session.Len(), len(filters))
	}
	for key, want := range filters {
		description, err := session.Describe([]byte(key))
		must(t, err)
		found := make([]bool, want.items)
		must(t, session.Contains([]byte(key), items(0, want.items), found))
		if slices.Contains(found, false) || description.Count() != uint64(want.count) || len(description.Layers) != want.layers {
			t.Errorf("%s denies an item: %t; it counts %d in %d layers; want %+v",
				key, slices.Contains(found, false), description.Count(), len(description.Layers), want)
		}
	}
	if expiry, _ := session.Expiry([]byte("part")); expiry != fixtureExpiry {
		t.Errorf("part expires at %d", expiry)
	}
}
