package persist

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

func folderWith(t *testing.T, files map[string]string) Options {
	options := onDisk(t)
	for name, content := range files {
		path := filepath.Join(options.Dir, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, []byte(content), 0o644))
	}
	return options
}

func TestFolderOfRedisDoesNotBecomeADataDirectory(t *testing.T) {
	for name, content := range map[string]string{
		"dump.rdb":                              "",
		"Backup.RDB":                            "",
		"redis-6379":                            "REDIS0012\xfa",
		"valkey.db":                             "VALKEY080\xfa",
		"appendonly.aof":                        "",
		"log":                                   "*2\r\n$6\r\nSELECT\r\n$1\r\n0\r\n",
		"stamped":                               "#TS:1700000000\r\n*2\r\n$6\r\nSELECT\r\n$1\r\n0\r\n",
		"appendonlydir/appendonly.aof.manifest": "",
		"aof-6379/changes.12.incr.aof":          "",
	} {
		options := folderWith(t, map[string]string{name: content, "redis.conf": ""})
		before := listFiles(t, vfs.Default, options.Dir)
		_, singleErr := tryOpen(options)
		_, memberErr := OpenMember(options, newKeyspace(), nil)
		for _, err := range []error{singleErr, memberErr} {
			if err == nil || !strings.Contains(err.Error(), strings.Split(name, "/")[0]) || !strings.Contains(err.Error(), "bloomd copy") {
				t.Errorf("beside %s: %v", name, err)
			}
		}
		if after := listFiles(t, vfs.Default, options.Dir); !maps.Equal(before, after) {
			t.Errorf("beside %s the refusal left %v", name, after)
		}
	}
}

func TestOtherFilesMayLieInADataDirectory(t *testing.T) {
	options := folderWith(t, map[string]string{"notes": "REDIS was here", "old/dump.rdb": "REDIS0012"})
	must(t, open(t, options).Close())
	must(t, os.WriteFile(filepath.Join(options.Dir, "dump.rdb"), []byte("REDIS0012"), 0o644))
	open(t, options) // it is a data directory already
}
