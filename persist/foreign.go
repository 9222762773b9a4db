package persist

import (
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Redis and Valkey let each of their files have any name, so the first bytes count too.
var (
	rdbStart = regexp.MustCompile(`^(REDIS\d{4}|VALKEY\d{3})`)
	aofStart = regexp.MustCompile(`^(#TS:\d+\r\n)?\*2\r\n\$6\r\nSELECT\r\n`)
	aofPart  = regexp.MustCompile(`\.\d+\.(base\.rdb|base\.aof|incr\.aof)$`)
)

// refuseRedisFiles keeps a folder of Redis's from becoming a data directory. Its
// filters would be missing, and every lookup would answer 0 as if they were empty.
func refuseRedisFiles(fsys vfs.FS, dir string, names []string) error {
	var rdb, aof string
	for _, name := range slices.Sorted(slices.Values(names)) {
		path, lower := fsys.PathJoin(dir, name), strings.ToLower(name)
		switch start := firstBytes(fsys, path); {
		case strings.HasSuffix(lower, ".aof"), lower == "appendonlydir", aofStart.Match(start), holdsAOF(fsys, path):
			aof = path
		case (strings.HasSuffix(lower, ".rdb") || rdbStart.Match(start)) && (rdb == "" || name == "dump.rdb"):
			rdb = path
		}
	}
	const refusal = "%q holds data of Redis or Valkey, which bloomd does not read at its start: give --dir a folder of its own, and then import "
	switch {
	case aof != "": // it may be newer than an RDB file beside it
		return fmt.Errorf(refusal+"from the old server with `bloomd copy redis://OLD redis://NEW`, "+
			"or have that server SAVE and run `bloomd copy dump.rdb redis://NEW`", aof)
	case rdb != "":
		return fmt.Errorf(refusal+"with `bloomd copy %[1]q redis://HOST:PORT`", rdb)
	}
	return nil
}

// firstBytes returns nothing for what is not a readable, regular file.
func firstBytes(fsys vfs.FS, path string) []byte {
	if info, err := fsys.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := fsys.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, 64))
	return start
}

func holdsAOF(fsys vfs.FS, path string) bool {
	if info, err := fsys.Stat(path); err != nil || !info.IsDir() {
		return false
	}
	names, _ := fsys.List(path) // a folder that we may not read tells nothing
	return slices.ContainsFunc(names, aofPart.MatchString)
}
