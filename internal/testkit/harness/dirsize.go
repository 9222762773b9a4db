package harness

import (
	"io/fs"
	"path/filepath"
)

// DirSize returns the bytes of the files in Dir. It passes over those that the server removes meanwhile.
func (p *Process) DirSize() (size int64) {
	_ = filepath.WalkDir(p.Dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			if info, err := entry.Info(); err == nil {
				size += info.Size()
			}
		}
		return nil
	})
	return size
}
