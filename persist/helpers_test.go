package persist

import (
	"crypto/sha256"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

const testDir = "/data/bloomd"

// small makes segments and tables so small that a short test fills many.
func small(fs vfs.FS, mode Fsync) Options {
	return Options{
		Dir: testDir, Fsync: mode, Logger: slog.New(slog.DiscardHandler),
		FS: fs, segmentSize: 2048, tableSize: 2 * keyspace.ChunkSize,
	}
}

func newKeyspace() *keyspace.Keyspace { return keyspace.New(keyspace.Options{Stored: true}) }

// A node is a store with a session on its keyspace.
type node struct {
	*Store
	session *keyspace.Session
}

func tryOpen(options Options) (node, error) {
	ks := newKeyspace()
	store, err := Open(options, ks)
	return node{store, ks.NewSession()}, err
}

func open(t testing.TB, options Options) node {
	t.Helper()
	n, err := tryOpen(options)
	must(t, err)
	t.Cleanup(func() { _ = n.CloseWithoutSave() })
	return n
}

var must = testenv.Must

// A change is a write command, which makes one record.
type change func(*keyspace.Session) error

// commit makes a change and waits for it as a connection does.
func commit(session *keyspace.Session, do change) error {
	err := do(session)
	if logErr := session.Commit(); logErr != nil {
		return logErr
	}
	return err
}

func (n node) do(t testing.TB, changes ...change) {
	t.Helper()
	for _, do := range changes {
		must(t, commit(n.session, do))
	}
}

func items(from, to int) [][]byte {
	var items [][]byte
	for i := from; i < to; i++ {
		items = append(items, fmt.Appendf(nil, "item %d", i))
	}
	return items
}

func add(key string, from, to int) change {
	return func(s *keyspace.Session) error {
		_, err := s.Add([]byte(key), items(from, to), make([]bool, to-from), keyspace.WithDefaults)
		return err
	}
}

func reserve(key string, capacity uint64) change {
	return func(s *keyspace.Session) error {
		return s.Reserve([]byte(key), stack.Params{ErrorRate: 0.01, Capacity: capacity, Expansion: 2})
	}
}

func remove(key string) change {
	return func(s *keyspace.Session) error {
		_, err := s.Delete([][]byte{[]byte(key)})
		return err
	}
}

// state returns a line for each filter, which tells its name, expiry, layers, counts and bits.
func state(t testing.TB, ks *keyspace.Keyspace) string {
	t.Helper()
	var lines []string
	session := ks.NewSession()
	for db := range keyspace.Databases {
		session.Select(db)
		var keys []string
		for cursor := session.Scan(0, 1000, func(key string) { keys = append(keys, key) }); cursor != 0; {
			cursor = session.Scan(cursor, 1000, func(key string) { keys = append(keys, key) })
		}
		for _, key := range keys {
			description, err := session.Describe([]byte(key))
			must(t, err)
			expiry, _ := session.Expiry([]byte(key))
			lines = append(lines, fmt.Sprintf("%d %q expires %d layers %d count %d dump %.8x",
				db, key, expiry, len(description.Layers), description.Count(), digest(t, session, key)))
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

func digest(t testing.TB, session *keyspace.Session, key string) []byte {
	t.Helper()
	sum := sha256.New()
	for iterator := int64(0); ; {
		next, chunk, err := session.ScanDump([]byte(key), iterator)
		must(t, err)
		sum.Write(chunk)
		if iterator = next; next == 0 {
			return sum.Sum(nil)
		}
	}
}

func wantState(t testing.TB, ks *keyspace.Keyspace, want string) {
	t.Helper()
	if got := state(t, ks); got != want {
		t.Fatalf("the keyspace holds\n%s\nwant\n%s", got, want)
	}
}

// powerCut returns what is on the disk for certain.
func powerCut(fs *vfs.MemFS) *vfs.MemFS { return fs.CrashClone(vfs.CrashCloneCfg{}) }

// listFiles returns the size of every file below a directory.
func listFiles(t testing.TB, fs vfs.FS, dir string) map[string]int64 {
	t.Helper()
	names, err := fs.List(dir)
	must(t, err)
	sizes := map[string]int64{}
	for _, name := range names {
		path := fs.PathJoin(dir, name)
		info, err := fs.Stat(path)
		switch {
		case err != nil: // removed meanwhile
		case info.IsDir():
			for path, size := range listFiles(t, fs, path) {
				sizes[path] = size
			}
		default:
			sizes[path] = info.Size()
		}
	}
	return sizes
}

// directoryBytes leaves out the reserves.
func directoryBytes(t testing.TB, fs vfs.FS) (total int64) {
	t.Helper()
	for path, size := range listFiles(t, fs, testDir) {
		if !strings.Contains(path, "reserve-") {
			total += size
		}
	}
	return total
}
