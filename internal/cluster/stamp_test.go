package cluster

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestAStampTellsItsDirectoryFromACopyHoweverThatIsPutBack(t *testing.T) {
	written := stamp{group: "g"}
	for name, c := range map[string]struct {
		change   func(path string, old []byte) error
		original bool
	}{
		"untouched":         {func(string, []byte) error { return nil }, true},
		"with another mode": {func(path string, _ []byte) error { return os.Chmod(path, 0o660) }, true},
		"replaced by a copy": {func(path string, old []byte) error {
			must(t, os.WriteFile(path+".copy", old, 0o600))
			return os.Rename(path+".copy", path)
		}, false},
		"an older one written over it": {func(path string, old []byte) error {
			must(t, written.write(filepath.Dir(path)))
			return os.WriteFile(path, old, 0o600)
		}, false},
	} {
		dir := t.TempDir()
		path := filepath.Join(dir, stampFile)
		must(t, written.write(dir))
		old, err := os.ReadFile(path)
		must(t, err)
		time.Sleep(20 * time.Millisecond) // files are dated by a coarse clock
		must(t, c.change(path, old))
		if read, original := readStamp(dir); read != written || original != c.original {
			t.Errorf("%s: got %+v and %v", name, read, original)
		}
	}
}
