package harness

import (
	"archive/zip"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"testing"
)

// UnpackFixture gives each server its directory from an archive in conformance/testdata, and returns the archive.
func UnpackFixture(t testing.TB, name string, servers ...*Server) fs.FS {
	t.Helper()
	root, err := Root()
	check(t, err)
	archive, err := zip.OpenReader(filepath.Join(root, "conformance", "testdata", name+".zip"))
	check(t, err)
	t.Cleanup(func() { archive.Close() })
	for i, s := range servers {
		dir, err := fs.Sub(archive, strconv.Itoa(i))
		check(t, err)
		check(t, os.CopyFS(s.Dir, dir))
	}
	return archive
}
