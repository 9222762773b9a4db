package persist

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/bloomd-io/bloomd/persist/internal/disk"
)

func cloneDirectory(t testing.TB, fs vfs.FS) *vfs.MemFS {
	t.Helper()
	clone := vfs.NewMem()
	_, err := vfs.Clone(fs, clone, testDir, testDir)
	must(t, err)
	return clone
}

// harms returns ways to damage a file, by name. A nil result removes it.
func harms(file string, content []byte, random *rand.Rand) map[string][]byte {
	harms := map[string][]byte{"removed": nil, "zeroed": make([]byte, len(content)), "extended": append(bytes.Clone(content), "junk"...)}
	used := len(content)
	for used > 0 && (content[used-1] == 0 || content[used-1] == 0xB5) { // a segment's filler
		used--
	}
	if used == 0 {
		return harms
	}
	offsets := []int{0, used - 1, len(content) - 1}
	reach := used
	if strings.HasSuffix(file, ".sst") {
		reach = 300 // Pebble looks for the flipped bit, which takes long deep inside a block
	}
	for range 12 {
		offsets = append(offsets, random.IntN(min(used, reach)), used-1-random.IntN(min(used, 100)), used-1-random.IntN(min(used, 500)))
	}
	for i, offset := range offsets {
		flipped := bytes.Clone(content)
		flipped[offset] ^= 1 << random.IntN(8)
		harms[fmt.Sprintf("flipped at %d", offset)] = flipped
		if i < 8 {
			harms[fmt.Sprintf("cut at %d", offset)] = content[:offset]
		}
	}
	return harms
}

func TestDamageCostsNothingOrStopsTheStart(t *testing.T) {
	for _, mode := range []Fsync{Always, EverySec} {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			fs := vfs.NewCrashableMem()
			n := open(t, small(fs, mode))
			for _, step := range workload()[:20] { // ends with several levels of tables and several segments
				if step == nil {
					must(t, n.Save())
				} else {
					n.do(t, step)
				}
			}
			n.do(t, add("last", 0, 1))
			want := state(t, n.keyspace)
			random, refusals := rand.New(rand.NewPCG(2, uint64(mode))), 0
			// As after kill -9: all that was written, synced or not.
			whole := fs.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: random})

			for _, file := range slices.Sorted(maps.Keys(listFiles(t, whole, testDir))) {
				content, err := disk.Read(whole, file)
				must(t, err)
				for name, harmed := range harms(file, content, random) {
					if testing.Short() && crc32.ChecksumIEEE([]byte(file+name))%32 != 0 {
						continue
					}
					damaged := cloneDirectory(t, whole)
					if must(t, damaged.Remove(file)); harmed != nil {
						must(t, disk.Write(damaged, file, disk.Bytes(harmed)))
					}
					if refused := checkDamaged(t, damaged, file, name, want); refused {
						refusals++
					}
				}
			}
			for _, dir := range []string{path.Join(testDir, journalDir), path.Join(testDir, snapshotDir)} {
				damaged := cloneDirectory(t, whole)
				must(t, damaged.RemoveAll(dir))
				checkDamaged(t, damaged, dir, "removed", want)
			}
			if t.Logf("%d refusals", refusals); refusals == 0 {
				t.Fail()
			}
		})
	}
}

func checkDamaged(t *testing.T, fs vfs.FS, file, harm, want string) (refused bool) {
	t.Helper()
	before := listFiles(t, fs, testDir)
	n, err := tryOpen(small(fs, Always))
	if err == nil {
		if got := state(t, n.keyspace); got != want {
			t.Errorf("%s %s: started with\n%s\nwant\n%s", file, harm, got, want)
		}
		must(t, n.CloseWithoutSave())
		return false
	}
	message := err.Error()
	name, _, _ := strings.Cut(file, "last-")
	if !strings.Contains(message, name) || strings.Contains(message, "\n") ||
		!strings.Contains(message, "from a backup") && !strings.Contains(message, "newer bloomd") {
		t.Errorf("%s %s: the message should be one line with the file and the way forward: %s", file, harm, message)
	}
	if after := listFiles(t, fs, testDir); !maps.Equal(before, after) {
		t.Errorf("%s %s: a refused start changed the files from %v to %v", file, harm, before, after)
	}
	return true
}
