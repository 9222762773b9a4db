package conformance

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// copyRDB returns a file that a real server wrote. internal/rdb's tests say what it holds.
func copyRDB(t *testing.T, name string) []byte {
	t.Helper()
	return toolRead(t, "../internal/rdb/testdata/"+name+".rdb")
}

func TestCopyTakesTheFiltersOfAnRDB(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	check := func(run *toolRun) {
		t.Helper()
		run.succeeds("copied 4 filters", "skipped 1 key of type MBbloomCF", "skipped 6 keys of type string", "of type stream")
		c.Must("SELECT", "9")
		c.Holds("sparse", harness.Items("item", 50))
		c.Want(":4102444800123\r\n", "PEXPIRETIME", "sparse")
		c.Must("SELECT", "0")
		c.Holds("grown", harness.Items("item", 100))
		c.Want(":-1\r\n", "TTL", "grown")
		c.Want(":4102444800123\r\n", "PEXPIRETIME", "-129")
		c.Want(":3\r\n", "DBSIZE")
		c.Must("FLUSHALL")
	}
	for _, name := range []string{"redis-6.2_bloom-2.2.0", "redis-7.0_bloom-2.2.5", "redis-8.8_bloom-8_metadata", "valkey-9.1_bloom-8"} {
		check(tool(t, "copy", toolFile(t, "dump.rdb", copyRDB(t, name)), url))
	}
	content := copyRDB(t, "redis-8.6_bloom-8")
	check(tool(t, "copy", toolFile(t, "dump.rdb.gz", gzipped(t, content)), url))
	check(tool(t, "copy", "-", url).reading(bytes.NewReader(content)))
	check(tool(t, "copy", "-", url).reading(bytes.NewReader(gzipped(t, content))).withEnv("TMPDIR=" + filepath.Join(t.TempDir(), "missing")))

	path, file := toolFile(t, "dump.rdb", content), filepath.Join(t.TempDir(), "backup")
	tool(t, "copy", path, file).succeeds("copied 4 filters")
	tool(t, "copy", file, url, "--key=grown").succeeds("copied 1 filter ")
	tool(t, "copy", path, url, "--key=sparse", "--as=renamed").succeeds("copied 1 filter ")
	tool(t, "copy", path, url).fails("copied 3 filters", "1 already there")
	tool(t, "copy", path, url, "--skip-existing").succeeds("4 already there")
	tool(t, "copy", path, url, "--match=string:*").fails("no filter of the source matches")
	tool(t, "copy", path, path, "--replace").fails("same as the source")
}

func TestCopyTakesNothingFromADamagedRDB(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	whole := copyRDB(t, "redis-8.6_bloom-8")
	flipped := slices.Clone(whole)
	flipped[bytes.Index(whole, []byte("grown"))+60] ^= 1 // in its bitmap
	packed := gzipped(t, whole)
	for reason, damaged := range map[string][]byte{
		"checksum is wrong": flipped, "cut short": whole[:len(whole)-3], "decompressing gzip": packed[:len(packed)-2],
	} {
		tool(t, "copy", toolFile(t, "dump.rdb", damaged), url).fails(reason)
		tool(t, "copy", "-", url).reading(bytes.NewReader(damaged)).fails(reason)
		tool(t, "list", "-").reading(bytes.NewReader(damaged)).fails(reason)
	}
	tool(t, "copy", toolFile(t, "dump.rdb", copyRDB(t, "redis-6.2_bloom-2.0.3")), url).fails("4 failed", `"grown" is not copied`, "RedisBloom 2.0")
	c.Want(":0\r\n", "DBSIZE")

	unchecked := slices.Concat(whole[:len(whole)-8], make([]byte, 8))
	tool(t, "copy", toolFile(t, "dump.rdb", unchecked), url).succeeds("copied 4 filters", "without a checksum")
}

func TestASignalStopsTheReadingOfAnRDBWithoutFilters(t *testing.T) {
	t.Parallel()
	run := tool(t, "list", "-")
	pipe, err := run.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	run.start()
	emptyStrings := make([]byte, 3<<20) // more than a pipe holds, so the tool has begun to read
	_, err = pipe.Write(append([]byte("REDIS0011"), emptyStrings...))
	if err = errors.Join(err, run.Process.Signal(os.Interrupt)); err != nil {
		t.Fatal(err)
	}
	for range 100 {
		if _, err = pipe.Write(emptyStrings); err != nil {
			break
		}
	}
	pipe.Close()
	if run.fails("interrupted"); err == nil {
		t.Error("it read on to the end")
	}
}

func TestCopyFailsOnTheFiltersOfValkeyBloom(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	// The key f, with the module ID of bloomfltr and no fields, in a file without a checksum.
	rdb := toolFile(t, "dump.rdb", []byte("REDIS0011\x07\x01f\x81\x6e\x5a\x28\x99\xf9\x6d\xac\x01\x00\xff\x00\x00\x00\x00\x00\x00\x00\x00"))
	c.Add("f", copyItems)
	server := copyAt(t, url, "TYPE", 1, func() harness.Reply { return "+bloomfltr\r\n" })
	for _, source := range []string{rdb, server} {
		tool(t, "copy", source, url+"/1").fails("1 failed", `"f" is not copied`, "valkey-bloom")
	}
	tool(t, "list", rdb).fails(`"f" is not listed`, "valkey-bloom")
}

func TestAFiltersKeyLacksTheExtensionOfAnyCompression(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	c.Add("f", copyItems)
	path := filepath.Join(t.TempDir(), "f.bloom")
	tool(t, "copy", url, path).succeeds()
	for _, name := range []string{"a.bloom.bz2", "b.bloom.zstd", "c.bloom.GZ"} {
		tool(t, "copy", toolFile(t, name, toolRead(t, path)), url).succeeds()
		c.Holds(name[:1], copyItems)
	}
	tool(t, "copy", url, path+".bz2", "--key=f").succeeds("will not be compressed")
	if !bytes.Equal(toolRead(t, path+".bz2"), toolRead(t, path)) {
		t.Error("it is not the filter's file")
	}
}

func TestABackupIsCompressedByItsName(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	c.Add("a", copyItems)
	copyLarge(c, "large", copyItems)
	copyLarge(c, "larger", copyItems)
	c.Add("z", copyItems)
	path := filepath.Join(t.TempDir(), "backup")
	tool(t, "copy", url, path).succeeds()
	plain := toolRead(t, path)

	toURL, to := toolServer(t)
	for _, extension := range []string{".gz", ".ZST", ".zstd"} {
		tool(t, "copy", url, path+extension).succeeds("copied 4 filters")
		packed := toolRead(t, path+extension)
		if len(packed) > len(plain)/100 {
			t.Errorf("%s takes %d bytes of %d", extension, len(packed), len(plain))
		}
		tool(t, "copy", path+extension, toURL, "--replace").succeeds("copied 4 filters")
		copyMatches(t, c, to)
		tool(t, "list", toolFile(t, "cut", packed[:len(packed)-1])).fails("decompressing")

		single := filepath.Join(t.TempDir(), "one.bloom"+extension)
		tool(t, "copy", url, single, "--key=large").succeeds()
		tool(t, "copy", single, toURL).succeeds()
		to.Holds("one", copyItems)
		to.Must("FLUSHALL")
	}
	unpacked, err := gzip.NewReader(bytes.NewReader(toolRead(t, path+".gz")))
	if err != nil {
		t.Fatal(err)
	}
	if content, err := io.ReadAll(unpacked); err != nil || !bytes.Equal(content, plain) {
		t.Errorf("the standard library's gzip reads another backup, or: %v", err)
	}
}

func TestABackupGoesToStandardOutput(t *testing.T) {
	t.Parallel()
	url, c := toolServer(t)
	c.Add("a", copyItems)
	copyLarge(c, "large", copyItems)
	c.Add("z", copyItems)
	path, spools := filepath.Join(t.TempDir(), "backup"), t.TempDir()
	tool(t, "copy", url, path).succeeds()
	var piped bytes.Buffer
	tool(t, "copy", url, "-").writing(&piped).withEnv("TMPDIR=" + spools).succeeds("copied 3 filters")
	if !bytes.Equal(piped.Bytes(), toolRead(t, path)) {
		t.Error("it differs from the file")
	}
	if left, err := os.ReadDir(spools); err != nil || len(left) > 0 {
		t.Errorf("%v is left: %v", left, err)
	}

	piped.Reset()
	refusing := copyAt(t, url, "BF.SCANDUMP", 1, func() harness.Reply { return "-ERR no\r\n" })
	tool(t, "copy", refusing, "-").writing(&piped).fails("without its end")
	tool(t, "list", "-").reading(&piped).fails("cut short")
}

func TestListShowsTheSameOfAServerAndOfItsFiles(t *testing.T) {
	t.Parallel()
	rows := func(summary string, args ...string) []string {
		t.Helper()
		var out strings.Builder
		tool(t, append([]string{"list"}, args...)...).writing(&out).succeeds(summary)
		var rows []string
		for line := range strings.Lines(out.String()) {
			rows = append(rows, strings.Join(strings.Fields(line), " "))
		}
		if rows[0] != "DB ITEMS CAPACITY ERROR BYTES LAYERS LAYOUT WINDOW EXPIRES KEY" {
			t.Fatalf("the title is %q", rows[0])
		}
		return slices.Sorted(slices.Values(rows[1:]))
	}
	same := func(got, want []string) {
		t.Helper()
		if !slices.Equal(got, want) {
			t.Errorf("listed\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
		}
	}
	rdb := toolFile(t, "dump.rdb", copyRDB(t, "valkey-9.1_bloom-8"))
	url, c := toolServer(t)
	oldURL, _ := copyRedisBloom(t)
	tool(t, "copy", rdb, url).succeeds()
	tool(t, "copy", rdb, oldURL, "--database=0").succeeds()
	imported := rows("skipped 6 keys of type string", rdb)
	same(rows("listed 4 filters", url), imported)
	same(rows("listed 3 filters", oldURL), imported[:3])
	size := c.Must("BF.INFO", "-129", "SIZE").Elements()[0].Text()
	same(rows("listed 1 filter ", rdb, "--key=-129"), []string{"0 40 50 0.001 " + size + " 1 redisbloom - 2100-01-01T00:00:00Z -129"})

	c.Must("BF.INSERT", "a\n\x1b[2J", "WINDOW", "90.5", "ITEMS", "x", "y")
	size = c.Must("BF.INFO", "a\n\x1b[2J", "SIZE").Elements()[0].Text()
	same(rows("listed 1 filter ", url, "--match=a*"), []string{"0 2 100 0.01 " + size + ` 1 blocked 1m30.5s - "a\n\x1b[2J"`})
	file := filepath.Join(t.TempDir(), "backup.zst")
	tool(t, "copy", url, file).succeeds()
	same(rows("listed 5 filters", file), rows("listed 5 filters", url))
	tool(t, "list", file, "--database=4").fails("no filter of the source matches")
}
