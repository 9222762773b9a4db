package snapshot

import (
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/bloomd-io/bloomd/persist/internal/disk"
)

const (
	pebbleDir   = "db"
	tableSuffix = ".sst"
	// A table that is written but not yet ingested.
	stagedSuffix = tableSuffix + disk.TemporarySuffix
)

// pebbleFS is the file system that Pebble sees: tables on the disk, all else in memory.
type pebbleFS struct {
	*vfs.MemFS
	job    job
	prefix string
	onDisk []string // at the start
	needed map[string]bool
}

func newPebbleFS(j job, m *manifest) (*pebbleFS, error) {
	onDisk, err := j.FS.List(j.Dir)
	if err != nil {
		return nil, err
	}
	fs := &pebbleFS{MemFS: vfs.NewMem(), job: j, prefix: m.tablePrefix(), onDisk: onDisk, needed: j.needed()}
	if err := fs.MkdirAll(pebbleDir, 0o700); err != nil {
		return nil, err
	}
	for name, content := range m.Pebble {
		if err := disk.Write(fs.MemFS, fs.PathJoin(pebbleDir, name), disk.Bytes(content)); err != nil {
			return nil, err
		}
	}
	return fs, nil
}

// memoryFiles returns those of Pebble's files that it cannot do without.
func (fs *pebbleFS) memoryFiles() (map[string][]byte, error) {
	names, err := fs.MemFS.List(pebbleDir)
	files := map[string][]byte{}
	for _, name := range names {
		if err == nil && (strings.HasPrefix(name, "MANIFEST-") || strings.HasPrefix(name, "marker.")) {
			files[name], err = disk.Read(fs.MemFS, fs.PathJoin(pebbleDir, name))
		}
	}
	return files, err
}

// locate returns where a table is on the disk.
func (fs *pebbleFS) locate(name string) (path string, isTable bool) {
	if strings.HasSuffix(name, stagedSuffix) {
		return fs.job.path(name), true
	}
	return fs.job.path(fs.prefix + fs.PathBase(name)), strings.HasSuffix(name, tableSuffix)
}

func (fs *pebbleFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if path, isTable := fs.locate(name); isTable {
		return fs.job.createTable(path)
	}
	return fs.MemFS.Create(name, category)
}

func (fs *pebbleFS) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	if path, isTable := fs.locate(name); isTable {
		return fs.job.openTable(path, options...)
	}
	return fs.MemFS.Open(name, options...)
}

func (fs *pebbleFS) Stat(name string) (vfs.FileInfo, error) {
	if path, isTable := fs.locate(name); isTable {
		return fs.job.FS.Stat(path)
	}
	return fs.MemFS.Stat(name)
}

// Link is how Pebble ingests a table. A rename does as well, and works on every file system.
func (fs *pebbleFS) Link(staged, table string) error {
	from, _ := fs.locate(staged)
	to, _ := fs.locate(table)
	return fs.job.FS.Rename(from, to)
}

// Remove leaves a table that the last commit needs to the sweep after the next.
func (fs *pebbleFS) Remove(name string) error {
	path, isTable := fs.locate(name)
	switch {
	case !isTable:
		return fs.MemFS.Remove(name)
	case strings.HasSuffix(name, stagedSuffix) || fs.needed[fs.job.FS.PathBase(path)]:
		return nil
	}
	return fs.job.pacer.Remove(fs.job.FS, path)
}

// List is called only while Pebble opens, which it does not undo well when it fails halfway.
func (fs *pebbleFS) List(dir string) ([]string, error) {
	names, err := fs.MemFS.List(dir)
	for _, name := range fs.onDisk {
		if table, ok := strings.CutPrefix(name, fs.prefix); ok {
			names = append(names, table)
		}
	}
	return names, err
}
