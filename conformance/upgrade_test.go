package conformance

import (
	"archive/zip"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// The fixtures of a format are written once, by the release that has it:
//
//	BLOOMD_TEST_BINARY=bloomd go test ./conformance -run WriteFixtures -write-fixtures testdata/format-1
var writeFixtures = flag.String("write-fixtures", "", "write the directories of a killed node and a killed group to archives whose names start so")

const (
	fixtureExpiry  = "4000000000000"
	fixtureReplies = "replies.json"
	// Members know each other by address, so a fixture's group keeps the ports after this one.
	fixturePort = 11380
)

// fixtureQuestions are those to which an upgraded server must give the replies that the old one gave.
func fixtureQuestions() (questions [][]string) {
	for _, key := range []string{"grown", "window", "expiring", "imported", "renamed", "merged", "cleared"} {
		questions = append(questions, []string{"BF.DEBUG", key}, []string{"PEXPIRETIME", key},
			append([]string{"BF.MEXISTS", key}, harness.Items("absent", 300)...))
	}
	return append(questions, []string{"DBSIZE"}, []string{"EXISTS", "deleted", "old name"})
}

func fixtureDump(t *testing.T) recordedDump {
	dumps := recordedDumps(t)
	return dumps[slices.IndexFunc(dumps, func(d recordedDump) bool { return len(d.chunks(t)) > 2 })]
}

// fillFixture makes each kind of change both before a snapshot and after it.
func fillFixture(t *testing.T, c *harness.Session, save func()) {
	dump := fixtureDump(t)
	chunks := dump.chunks(t)
	c.Must("BF.RESERVE", "window", "0.01", "100", "WINDOW", "3000000000")
	for _, key := range []string{"grown", "window", "expiring", "old name", "deleted", "cleared"} {
		c.Add(key, harness.Items("early", 150))
	}
	c.Must("PEXPIREAT", "expiring", fixtureExpiry)
	loadChunks(t, c, "imported", chunks)
	loadChunks(t, c, "half", chunks[:1])
	save()
	for _, key := range []string{"grown", "window", "imported"} {
		c.Add(key, harness.Items("late", 400))
	}
	loadChunks(t, c, "half", chunks[1:2])
	c.Must("RENAME", "old name", "renamed")
	c.Must("PEXPIREAT", "renamed", fixtureExpiry)
	c.Must("BF.MERGE", "merged", "renamed")
	c.Must("BF.CLEAR", "cleared")
	c.Must("DEL", "deleted")
}

func checkFixture(t *testing.T, c *harness.Session, archive fs.FS) {
	t.Helper()
	var replies []harness.Reply
	text, err := fs.ReadFile(archive, fixtureReplies)
	if err = errors.Join(err, json.Unmarshal(text, &replies)); err != nil {
		t.Fatal(err)
	}
	for i, question := range fixtureQuestions() {
		c.Want(replies[i], question...)
	}
	for _, key := range []string{"grown", "window", "expiring", "renamed", "merged"} {
		c.Holds(key, harness.Items("early", 150))
	}
	for _, key := range []string{"grown", "window", "imported"} {
		c.Holds(key, harness.Items("late", 400))
	}
	dump := fixtureDump(t)
	c.Holds("imported", dump.items(0, dump.Added))
}

// checkUpgrade finishes the half-loaded filter of a fixture, and checks all before and after a crash.
func checkUpgrade(t *testing.T, archive fs.FS, servers []*harness.Server, crash func()) {
	t.Helper()
	for _, s := range servers {
		checkFixture(t, s.Connect(), archive)
		if format, err := os.ReadFile(filepath.Join(s.Dir, "FORMAT")); err != nil || !strings.HasSuffix(string(format), "format 2\n") {
			t.Errorf("FORMAT says %q: %v", format, err)
		}
	}
	c, dump := servers[0].Connect(), fixtureDump(t)
	c.Refused("half loaded", "BF.EXISTS", "half", "a")
	loadChunks(t, c, "half", dump.chunks(t)[2:])
	crash()
	for _, s := range servers {
		checkFixture(t, s.Connect(), archive)
		dump.checkLoaded(t, s.Connect(), "half")
	}
}

// fixtureGroup returns three members that have not been started.
func fixtureGroup(t *testing.T) (members []*harness.Server) {
	harness.Eventually(t, func() error { // another run of this test may have the ports
		turn, err := net.Listen("tcp", harness.Loopback(fixturePort))
		if err == nil {
			t.Cleanup(func() { turn.Close() })
		}
		return err
	})
	peers := []string{harness.Loopback(fixturePort + 1), harness.Loopback(fixturePort + 2), harness.Loopback(fixturePort + 3)}
	for _, addr := range peers {
		members = append(members, harness.New(t, "--raft-addr", addr, "--peers", strings.Join(peers, ",")))
	}
	return members
}

func startMembers(t *testing.T, members []*harness.Server) {
	for _, s := range members {
		s.Launch()
	}
	for _, s := range members {
		s.WaitReady()
		harness.Eventually(t, func() error {
			info, err := s.Connect().Info()
			if err == nil && info["raft_voters"] != "3" {
				return errors.New("not all members vote")
			}
			_, callErr := s.Connect().Call("DBSIZE")
			return errors.Join(err, callErr)
		})
	}
}

func killAll(servers []*harness.Server) {
	for _, s := range servers {
		s.Kill()
	}
}

func TestWriteFixtures(t *testing.T) {
	if *writeFixtures == "" {
		t.Skip("needs -write-fixtures")
	}
	members := fixtureGroup(t)
	startMembers(t, members)
	for name, servers := range map[string][]*harness.Server{"node": {harness.Start(t)}, "group": members} {
		c := servers[0].Connect()
		fillFixture(t, c, func() {
			for _, s := range servers {
				s.Connect().Must("DBSIZE") // so that it has caught up
				s.Connect().Must("SAVE")
			}
		})
		var replies []harness.Reply
		for _, question := range fixtureQuestions() {
			replies = append(replies, c.Must(question...))
		}
		killAll(servers)

		root := t.TempDir()
		text, err := json.Marshal(replies)
		err = errors.Join(err, os.WriteFile(filepath.Join(root, fixtureReplies), text, 0o600))
		for i, s := range servers {
			err = errors.Join(err, os.Rename(s.Dir, filepath.Join(root, fmt.Sprint(i))))
		}
		file, createErr := os.Create(*writeFixtures + "-" + name + ".zip")
		archive := zip.NewWriter(file)
		if err = errors.Join(err, createErr, archive.AddFS(os.DirFS(root)), archive.Close(), file.Close()); err != nil {
			t.Fatal(err)
		}
	}
}

func TestKilledNodeOfFormat1OpensWhole(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	archive := harness.UnpackFixture(t, "format-1-node", s)
	s.Start()
	checkUpgrade(t, archive, []*harness.Server{s}, s.Crash)
}

func TestNodeOfFormat1OpensAndDeletesOnAFullDisk(t *testing.T) {
	t.Parallel()
	root, s := harness.SmallDisk(t, 4), harness.New(t)
	s.Dir = filepath.Join(root, "data")
	archive := harness.UnpackFixture(t, "format-1-node", s)
	free := harness.FillDisk(t, root)
	s.Start()
	c := s.Connect()
	checkFixture(t, c, archive)
	c.Refused("no space left", "BF.ADD", "grown", "more")
	c.Want(":1\r\n", "DEL", "half")
	s.Crash()
	s.Connect().Want(":0\r\n", "EXISTS", "half")
	if format, err := os.ReadFile(filepath.Join(s.Dir, "FORMAT")); err != nil || !strings.HasSuffix(string(format), "format 2\n") {
		t.Errorf("FORMAT says %q: %v", format, err)
	}
	free()
	c = s.Connect()
	harness.Eventually(t, func() error { return fullDiskAdd(c, []string{"takes the place of the deleted key"}) })
	checkFixture(t, c, archive)
}

// The first release left neither a segment of the journal nor a reserve at a clean stop.
func TestStoppedNodeOfFormat1DeletesWithTheLeastFreeSpace(t *testing.T) {
	for _, free := range []int{16 << 10, 64 << 10, 100 << 10} {
		t.Run(fmt.Sprint(free), func(t *testing.T) {
			t.Parallel()
			root, s := harness.SmallDisk(t, 4), harness.New(t)
			s.Dir = filepath.Join(root, "data")
			harness.UnpackFixture(t, "format-1-stopped", s)
			gap := filepath.Join(root, "gap")
			if err := os.WriteFile(gap, make([]byte, free), 0o600); err != nil {
				t.Fatal(err)
			}
			harness.FillDisk(t, root)
			s.Start()
			s.Connect().Refused("free 64 KiB", "DEL", "large")
			s.Crash()
			s.Connect().Holds("large", []string{"1", "200"})

			if err := os.Remove(gap); err != nil {
				t.Fatal(err)
			}
			s.Crash() // so that the reserves take what has become free
			c := s.Connect()
			c.Want(":1\r\n", "DEL", "large")
			harness.Eventually(t, func() error { return fullDiskAdd(c, []string{"a"}) })
			s.Crash()
			c = s.Connect()
			c.Want(":0\r\n", "EXISTS", "large")
			c.Holds("before", []string{"a", "b"})
			c.Holds("after", []string{"a", "b"})
			c.Holds("f", []string{"a"})
		})
	}
}

func TestKilledGroupOfFormat1OpensWhole(t *testing.T) {
	t.Parallel()
	members := fixtureGroup(t)
	archive := harness.UnpackFixture(t, "format-1-group", members...)
	startMembers(t, members)
	checkUpgrade(t, archive, members, func() {
		killAll(members)
		startMembers(t, members)
	})
}

func TestFolderOfARealRedisIsRefused(t *testing.T) {
	t.Parallel()
	for _, flags := range [][]string{{"--dbfilename", "data.bin"}, {"--appendonly", "yes", "--appenddirname", "log", "--appendfilename", "changes"}} {
		redis := harness.StartRedis(t, flags...)
		c := redis.Connect()
		c.Must("SET", "a", "b")
		if flags[0] == "--dbfilename" {
			c.Must("SAVE")
		}
		redis.Stop()
		before, _ := filepath.Glob(filepath.Join(redis.Dir, "*"))
		for _, s := range []*harness.Server{harness.New(t), harness.NewGroup(t, 3).Nodes[0].Server} {
			s.Dir = redis.Dir
			said := s.StartFails()
			if after, _ := filepath.Glob(filepath.Join(redis.Dir, "*")); !strings.Contains(said, "bloomd copy") || !slices.Equal(before, after) {
				t.Errorf("on the folder of redis-server %v it left %v and said %s", flags, after, said)
			}
		}
	}
}
