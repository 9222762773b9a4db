package conformance

import (
	"regexp"
	"testing"
)

func TestLibrariesLinkNoServerAndCommandsNeitherRaftNorPebble(t *testing.T) {
	t.Parallel()
	for name, banned := range map[string]string{
		"bloom":    "pebble|raft|redcon|keyspace|go-redis|rueidis",
		"scalable": "pebble|raft|redcon|keyspace|go-redis|rueidis",
		"mirror":   "pebble|raft|redcon|keyspace",
		"guard":    "pebble|raft|redcon|keyspace",
		"commands": "pebble|raft",
	} {
		linked := runProgram(t, "", "go", "list", "-deps", "../"+name)
		wantPrinted(t, linked, "/internal/filter/layer\n")
		if found := regexp.MustCompile(".*("+banned+").*").FindAllString(linked, -1); found != nil {
			t.Errorf("%s links %q", name, found)
		}
	}
}
