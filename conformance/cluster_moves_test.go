package conformance

import (
	"context"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

func TestClusterAbandonsAMoveThatTheTargetHasNoDiskFor(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 1, 1)
	small := c.NewShard(1)
	small.Nodes[0].Kill()
	small.Nodes[0].Dir = filepath.Join(harness.SmallDisk(t, 16), "data")
	small.Start()
	c.Add(small)
	s, items := c.Nodes()[0].Connect(), harness.Items("i", 50_000)
	s.Must("BF.RESERVE", lowKey, "0.01", "30000000")
	s.Add(lowKey, items)
	s.Must("BF.ADD", highKey, "a")
	c.BeginMove(0, 5000, small)
	if c.Owner(lowKey) == small {
		t.Fatal("the filter has moved to a disk of half its size")
	}
	wantPrinted(t, operate(t, true, "status", shardURL(small)), "abandoned its last move", "disk")
	s.Holds(lowKey, items)
	c.Move(5001, 16383, small)
	small.Nodes[0].Connect().Want(":1\r\n", "BF.EXISTS", highKey, "a")
}

func TestClusterMovesImportedFiltersExactly(t *testing.T) {
	t.Parallel()
	c, dumps := harness.StartCluster(t, 2, 1), recordedDumps(t)
	s, key := c.Nodes()[0].Connect(), func(i int) string { return fmt.Sprint("{", lowKey, "}", i) }
	for i, recorded := range dumps {
		loadChunks(t, s, key(i), recorded.chunks(t))
	}
	c.Move(0, 5000, c.Shards[1])
	acrossRestarts(c.Nodes()[1].Server, func(s *harness.Session) {
		for i, recorded := range dumps {
			recorded.checkLoaded(t, s, key(i))
		}
	})
	s = c.Nodes()[1].Connect()
	for i, recorded := range dumps {
		s.Add(key(i), recorded.items(recorded.Added, recorded.ThenAdded))
		recorded.checkGrown(t, s, key(i))
	}
}

// RedisBloom's iterators are positions, so a stalled dump could be taken for a later one of the same name.
func TestClusterGivesADumpFromBeforeAMoveNoChunkOfAnotherFilter(t *testing.T) {
	t.Parallel()
	c, dumps := harness.StartCluster(t, 2, 1), recordedDumps(t)
	from, to := c.Nodes()[0].Connect(), c.Nodes()[1].Connect()
	replace := func(s *harness.Session, key string) {
		s.Must("DEL", key)
		loadChunks(t, s, key, dumps[0].chunks(t))
	}
	before, after := "{"+lowKey+"}replaced before", "{"+lowKey+"}replaced after"
	stalled := map[string]string{}
	for _, key := range []string{before, after} {
		loadChunks(t, from, key, dumps[1].chunks(t))
		stalled[key] = strconv.FormatInt(from.Must("BF.SCANDUMP", key, "0").Elements()[0].Int(), 10)
	}
	replace(from, before)
	c.Move(0, 5000, c.Shards[1])
	replace(to, after)
	for key, iterator := range stalled {
		from.Refused("MOVED", "BF.SCANDUMP", key, iterator)
		err := to.Dump(key, func(chunk harness.Chunk) error {
			to.Refused("start again", "BF.SCANDUMP", key, iterator)
			return to.Load(key+" copy", chunk)
		})
		if err != nil {
			t.Fatal(err)
		}
		to.Holds(key+" copy", dumps[0].items(0, dumps[0].Added))
	}
}

func TestClusterFollowersWriterKeepsGoingWhileOthersOutrunASlowMove(t *testing.T) {
	testenv.Long(t)
	c := harness.StartCluster(t, 1, 3)
	target := c.NewShard(1)
	target.Start()
	c.Add(target)
	leader, follower, _ := groupRoles(c.Shards[0])
	leader.Connect().Must("BF.RESERVE", lowKey, "0.01", "20000000")
	target.Throttle(target.Nodes[0], 32_000_000)
	ctx, stop := context.WithTimeout(t.Context(), 20*time.Second)
	defer stop()
	var writers sync.WaitGroup
	write := func(id int, s *harness.Session, size int) {
		var longest time.Duration
		for i := 0; ctx.Err() == nil; i++ {
			began := time.Now()
			reply, err := s.Do(append([]string{"BF.MADD", lowKey}, harness.Items(fmt.Sprint(id, ":", i, ":"), size)...)...)
			if longest = max(longest, time.Since(began)); strings.HasPrefix(string(reply), "-MOVED ") {
				break
			} else if err != nil || reply.Err() != nil {
				t.Errorf("writer %d got %.80q, %v", id, reply, err)
				break
			}
		}
		t.Logf("writer %d waited up to %v", id, longest)
	}
	for id, node := range []*harness.Node{follower, leader, leader, leader, leader} {
		s := node.Connect()
		writers.Go(func() { write(id, s, 1+min(id, 1)*20_000) })
	}
	addBallast(leader.Connect(), "{"+lowKey+"}ballast", 30)
	c.BeginMove(0, 5000, target)
	writers.Wait()
	target.Throttle(target.Nodes[0], 2_000_000_000)
	if c.Owner(lowKey) != target {
		t.Errorf("the slots have not moved: %+v", c.Report())
	}
}
