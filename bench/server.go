package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// A server is bloomd, a group of bloomd nodes, or a peer.
type server struct {
	lab          *lab
	peerCommand  []string // nil for bloomd
	name         string
	nodes        []*harness.Process // the leader first
	control      *harness.Client
	dial         func() (*harness.Client, error) // for the load, over TLS if the setup says so
	shardPorts   []int                           // of each node, for the other shard
	profileAddrs map[*harness.Process]string
	profiles     int // written so far

	fsync         string
	filter        *filter // what it holds; nil if that is not known
	lastMove      *moveFigures
	startsFromRDB bool   // the peer has given up its append-only file
	extraIDs      uint32 // added beyond the filter's items
}

func (s *server) isPeer() bool { return s.peerCommand != nil }

func (s *server) isGroup() bool { return s.lab.setup.group && !s.isPeer() }

func (s *server) sharesLoadCore() bool {
	return s.lab.setup.bothCores || s.lab.setup.shards || s.isGroup()
}

func (s *server) start() error {
	count := 1
	if s.isGroup() {
		count = 3
	} else if s.lab.setup.shards {
		count = 2
	}
	for range count {
		node, err := s.newNode()
		if err != nil {
			return err
		}
		s.nodes = append(s.nodes, node)
	}
	s.dial = func() (*harness.Client, error) { return s.nodes[0].Dial() }
	if err := errors.Join(s.configureGroup(), s.configureShards(), s.configureTLS(), s.configureProfile()); err != nil {
		return err
	}
	for _, node := range s.nodes {
		if err := node.Launch(); err != nil {
			return err
		}
	}
	if err := s.connect(); err != nil {
		return err
	}
	if err := s.joinShards(); err != nil {
		return err
	}
	s.name, s.fsync = "bloomd", "always"
	if !s.isPeer() {
		return nil
	}
	info, err := s.control.Info()
	if s.name = "Redis " + info["redis_version"]; info["valkey_version"] != "" {
		s.name = "Valkey " + info["valkey_version"]
	}
	return err
}

func (s *server) newNode() (*harness.Process, error) {
	options, setup := s.lab.options, s.lab.setup
	cpus := options.ServerCPU
	if s.sharesLoadCore() {
		cpus += "," + options.LoadCPU
	}
	node := &harness.Process{Command: []string{"taskset", "-c", cpus}, Flags: []string{"--bind", "127.0.0.1", "--appendfsync", "always"}}
	if s.isPeer() {
		node.Command = append(node.Command, s.peerCommand...)
		node.Flags = append(node.Flags, "--appendonly", "yes", "--save", "")
		if setup.noRewrite {
			node.Flags = append(node.Flags, "--auto-aof-rewrite-percentage", "0")
		}
	} else {
		node.Command = append(node.Command, s.lab.binary)
		node.Flags = append(node.Flags, strings.Fields(options.Flags)...)
	}
	var err error
	if node.Port, err = harness.FreePort(); err != nil {
		return nil, err
	}
	node.Dir, err = os.MkdirTemp(s.lab.dir, "node-")
	return node, err
}

// connect waits for the nodes and opens the control connection, to the leader if there are several.
func (s *server) connect() (err error) {
	for _, node := range s.nodes {
		if err := node.WaitReady(); err != nil {
			return err
		}
	}
	if s.isGroup() {
		if err := s.findLeader(); err != nil {
			return err
		}
	}
	s.disconnect()
	if s.control, err = s.nodes[0].Dial(); err == nil {
		s.control.Timeout = slowOperation
	}
	return err
}

func (s *server) disconnect() {
	if s.control != nil {
		s.control.Close()
	}
}

func (s *server) stop() {
	s.disconnect()
	for _, node := range s.nodes {
		node.Kill()
		os.RemoveAll(node.Dir)
	}
}

// call runs a command for its effect.
func (s *server) call(args ...string) error {
	_, err := s.control.Call(args...)
	return err
}

// ask runs one command on a connection of its own.
func ask(node *harness.Process, args ...string) (harness.Reply, error) {
	client, err := node.Dial()
	if err != nil {
		return "", err
	}
	defer client.Close()
	return client.Call(args...)
}

// each runs count commands in pipelines.
func (s *server) each(count int, command func(i int) []string) error {
	const depth = 1000
	for first := 0; first < count; first += depth {
		commands := make([][]string, min(depth, count-first))
		for i := range commands {
			commands[i] = command(first + i)
		}
		if err := pipeline(s.control, commands...); err != nil {
			return err
		}
	}
	return nil
}

// pipeline sends commands in one piece. No reply may be or hold an error.
func pipeline(client *harness.Client, commands ...[]string) error {
	if err := client.Send(commands...); err != nil {
		return err
	}
	for _, args := range commands {
		reply, err := client.Receive()
		err = cmp.Or(err, reply.Err())
		if err == nil && strings.Contains(string(reply), "\r\n-") {
			for _, element := range reply.Elements() {
				err = cmp.Or(err, element.Err())
			}
		}
		if err != nil {
			return fmt.Errorf("%s: %w", args[0], err)
		}
	}
	return nil
}

// busy reports whether any node is writing a snapshot or rewriting its append-only file.
func (s *server) busy() (bool, error) {
	info, err := s.control.Call("INFO", "persistence")
	for _, node := range s.nodes[1:] {
		more, moreErr := ask(node, "INFO", "persistence")
		info, err = info+more, cmp.Or(err, moreErr)
	}
	return backgroundWork.MatchString(string(info)), err
}

var backgroundWork = regexp.MustCompile(`\n(rdb_bgsave_in_progress|aof_rewrite_in_progress|aof_rewrite_scheduled):1`)

// settle waits for background work, which would take the core from the other side's trial.
func (s *server) settle() error {
	return poll(func() (bool, error) {
		busy, err := s.busy()
		return !busy, err
	})
}

// slowOperation bounds work on a gigabyte, or on a million keys.
const slowOperation = 5 * time.Minute

func poll(done func() (bool, error)) error {
	for deadline := time.Now().Add(slowOperation); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if finished, err := done(); finished || err != nil {
			return err
		}
	}
	return errors.New("gave up waiting for the server")
}

func decimal[Integer int | uint32](n Integer) string { return strconv.Itoa(int(n)) }
