package conformance

import (
	"bufio"
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

var errDenied = errors.New("denied")

// A stockClient connects with default settings. Its use adds an item and looks it up.
type stockClient func(t *testing.T, seed *harness.Node) (use func(key, item string) error)

func deniedUnless(found bool, err error) error {
	if err == nil && !found {
		return errDenied
	}
	return err
}

func stockGoRedis(t *testing.T, seed *harness.Node) func(key, item string) error {
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{seed.Addr()}})
	t.Cleanup(func() { client.Close() })
	return func(key, item string) error {
		var err error
		if key == lowKey { // the one that moves. A pipeline that cannot connect looks for no new leader for up to a minute
			_, err = client.TxPipelined(t.Context(), func(p redis.Pipeliner) error { return p.BFAdd(t.Context(), key, item).Err() })
		} else {
			err = client.BFAdd(t.Context(), key, item).Err()
		}
		if err != nil {
			return err
		}
		return deniedUnless(client.BFExists(t.Context(), key, item).Result())
	}
}

func stockRueidis(t *testing.T, seed *harness.Node) func(key, item string) error {
	client := connectRueidis(t, seed.Addr())
	return func(key, item string) error {
		cached := func() (bool, error) {
			return client.DoCache(t.Context(), client.B().BfExists().Key(key).Item(item).Cache(), time.Hour).AsBool()
		}
		_, err := cached()
		if err = errors.Join(err, client.Do(t.Context(), client.B().BfAdd().Key(key).Item(item).Build()).Error()); err != nil {
			return err
		}
		// The invalidation may come on another connection than the add's reply.
		for deadline := time.Now().Add(harness.Patience); ; time.Sleep(time.Millisecond) {
			if found, err := cached(); found || err != nil || time.Now().After(deadline) {
				return deniedUnless(found, err)
			}
		}
	}
}

const clusterPython = `
import sys, redis
client = redis.RedisCluster(host="127.0.0.1", port=int(sys.argv[1]))
for line in sys.stdin:
    try:
        client.bf().add(*line.split())
        print("ok" if client.bf().exists(*line.split()) else "denied", flush=True)
    except (redis.RedisError, redis.exceptions.RedisClusterException) as error:
        print(repr(error), flush=True)
`

// converse starts a program that answers each line with "ok", "denied" or an error.
func converse(t *testing.T, name string, args ...string) func(key, item string) error {
	program := exec.CommandContext(t.Context(), name, args...)
	program.Stderr = t.Output()
	input, _ := program.StdinPipe()
	output, _ := program.StdoutPipe()
	if err := program.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = program.Wait() })
	answers := bufio.NewScanner(output)
	return func(key, item string) error {
		if fmt.Fprintln(input, key, item); !answers.Scan() {
			t.Fatalf("%s has ended", name)
		} else if answer := answers.Text(); answer != "ok" && answer != "denied" {
			return errors.New(answer)
		}
		return deniedUnless(answers.Text() == "ok", nil)
	}
}

func stockRedisPy(t *testing.T, seed *harness.Node) func(key, item string) error {
	return converse(t, pythonWithRedis(t), "-c", clusterPython, strconv.Itoa(seed.Port))
}

func stockIORedis(module string) stockClient {
	return func(t *testing.T, seed *harness.Node) func(key, item string) error {
		nodeModules(t)
		return converse(t, testenv.Program(t, "node"), "testdata/node/ioredis-cluster.js", strconv.Itoa(seed.Port), module)
	}
}

// A client gets no error while slots move. After a leader's death it may report some, and recovers by itself.
func TestClusterCarriesStockClientsThroughMovesAndFailovers(t *testing.T) {
	parallelUnlessShort(t)
	for name, connect := range map[string]stockClient{
		"go-redis": stockGoRedis, "rueidis": stockRueidis, "redis-py": stockRedisPy, "ioredis": stockIORedis("ioredis"), "ioredis5": stockIORedis("ioredis5"),
	} {
		t.Run(name, func(t *testing.T) {
			c := harness.StartCluster(t, 2, 3)
			use, n := connect(t, c.Shards[0].Leader()), 0
			next := func() error {
				n++
				err := use([]string{lowKey, highKey}[n%2], fmt.Sprint(name, n))
				if errors.Is(err, errDenied) {
					t.Fatal("an item is denied")
				}
				return err
			}
			for _, to := range []*harness.Group{c.Shards[1], c.Shards[0]} {
				id := c.ID(to)
				c.BeginMove(0, 5000, to)
				for after := 0; after < 4; {
					if err := errors.Join(next(), next()); err != nil {
						t.Fatalf("during a move: %v", err)
					}
					for _, r := range c.Report() {
						if r.ID == id && r.SlotSet().Has(0) {
							after++
						}
					}
				}
				c.Rest()
			}
			c.Shards[1].Leader().Kill()
			harness.Eventually(t, func() error { return errors.Join(next(), next()) })

			// A client that is new when a shard has stopped still reaches the others.
			for _, node := range c.Shards[1].Nodes {
				if node.Running() {
					node.Kill()
				}
			}
			awaitReply(t, c.Shards[0].Leader().Connect(), errShardDown, "EXISTS", highKey)
			if err := connect(t, c.Shards[0].Leader())(lowKey, "last"); err != nil {
				t.Errorf("while the other shard is down: %v", err)
			}
		})
	}
}

func TestClusterPassesTheCheckOfRedisCLIAndHashesAsRedis(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 2, 3, longElectionTimeout...)
	c.Move(100, 4000, c.Shards[1])
	for _, node := range []*harness.Node{c.Shards[0].Leader(), c.Shards[1].Without(c.Shards[1].Leader())[0]} {
		script := fmt.Sprintf("BF.ADD %[1]s a\nBF.ADD {%[1]s}2 a\nBF.ADD %s a\nBF.CARD %[1]s\n", lowKey, harness.KeyIn("k", 0, 99))
		if printed := runRedisTool(t, node.Addr(), script, "redis-cli", "-c"); strings.Contains(printed, "MOVED") || !strings.HasSuffix(printed, "1\n") {
			t.Errorf("redis-cli -c printed %q", printed)
		}
		printed := runRedisTool(t, node.Addr(), "", "redis-cli", "--cluster", "check", node.Addr())
		wantPrinted(t, printed, "3 keys in 2 masters", "All nodes agree about slots configuration", "All 16384 slots covered", "2 additional replica(s)")
	}

	peer := harness.StartRedis(t, "--cluster-enabled", "yes", "--cluster-port", strconv.Itoa(harness.Port(t)))
	ours, theirs := c.Nodes()[0].Connect(), peer.Connect()
	for i := range 1024 {
		var key []byte
		for ; i > 0; i /= 4 {
			key = append(key, []string{"{", "}", "a", "\xffbc"}[i%4]...)
		}
		ours.Want(theirs.Must("CLUSTER", "KEYSLOT", string(key)), "CLUSTER", "KEYSLOT", string(key))
	}
}
