package cluster

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/bloomd-io/bloomd/internal/atomicfile"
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
	role := "serving"
	if s.displaced {
		role = "displaced"
	}
	file, err := atomicfile.Create(filepath.Join(dir, stampFile), stampFile+"-*.tmp")
	if err != nil {
		return err
	}
	defer file.Discard()
	if _, err := fmt.Fprintln(file, s.group, role, identityOf(file.File)); err != nil {
		return err
	}
	return file.Publish(true)
}
