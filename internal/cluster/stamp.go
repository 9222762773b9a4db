package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// stampFile tells a data directory from a copy of it. It is one line: the group's id, "serving" or "displaced",
// and the file's own identity, which a copy does not keep. A node makes it anew at each start and whenever
// its slots change, so that an older one is also noticed if it is written over the present one.
const stampFile = "STAMP"

type stamp struct {
	group     string
	displaced bool // see errDisplaced
}

// readStamp returns the zero stamp if there is none. original says that the file is the very one that was written.
func readStamp(dir string) (s stamp, original bool) {
	file, err := os.Open(filepath.Join(dir, stampFile))
	if err != nil {
		return stamp{}, false
	}
	defer file.Close()
	var role, identity string
	if _, err := fmt.Fscanln(file, &s.group, &role, &identity); err != nil {
		return stamp{}, false
	}
	s.displaced = role == "displaced"
	return s, identity == identityOf(file)
}

func (s stamp) write(dir string) error {
	path, role := filepath.Join(dir, stampFile), "serving"
	if s.displaced {
		role = "displaced"
	}
	file, err := os.OpenFile(path+".tmp", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, s.group, role, identityOf(file))
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(path+".tmp"))
	}
	return os.Rename(path+".tmp", path)
}
