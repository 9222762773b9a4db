package main

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// A setup says how the servers run. Rows that follow each other with one setup share their servers.
type setup struct {
	name      string // only to get fresh processes
	tls       bool
	bothCores bool
	group     bool // bloomd as three nodes on both cores; the peer stays single
	shards    bool // two shards of one node each, on both cores. The first has all slots
	mirrors   bool // they run on the load's core, so the load does not spin, in the trials without them either
	noRewrite bool // spare the peer the rewrites of its append-only file
}

// The lab holds the servers between rows.
type lab struct {
	options *compareCommand
	dir     string
	binary  string
	row     string // being measured
	setup   setup
	servers []*server // bloomd, then as many of the peers as a row has needed
}

func newLab(options *compareCommand) (*lab, error) {
	dir, err := scratchDir()
	if err != nil {
		return nil, err
	}
	l := &lab{options: options, dir: dir}
	if options.Profile != "" {
		l.binary, err = buildProfiled(options.Profile, dir)
	} else {
		l.binary, err = harness.Binary()
	}
	if err == nil {
		err = pinSelf(options.LoadCPU)
	}
	if err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

// scratchDir makes a directory that an interrupt removes, since it comes to hold gigabytes.
// The servers end with this process.
func scratchDir() (string, error) {
	dir, err := os.MkdirTemp("", "bloomd-bench-")
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-interrupted
		os.RemoveAll(dir)
		os.Exit(1)
	}()
	return dir, err
}

func pinSelf(cpu string) error {
	if out, err := exec.Command("taskset", "-a", "-p", "-c", cpu, strconv.Itoa(os.Getpid())).CombinedOutput(); err != nil {
		return fmt.Errorf("pinning the load with taskset: %w: %s", err, out)
	}
	// With a spare P the runtime leaves the generator's thread alone while it is in a system call.
	runtime.GOMAXPROCS(2)
	return nil
}

// start makes sure that the first count servers run with a setup.
func (l *lab) start(wanted setup, count int) error {
	if wanted != l.setup {
		l.stopServers()
		l.setup = wanted
	}
	for len(l.servers) < count {
		s := &server{lab: l}
		if len(l.servers) > 0 {
			s.peerCommand = strings.Fields(l.options.Peer[len(l.servers)-1])
		}
		l.servers = append(l.servers, s)
		if err := s.start(); err != nil {
			return err
		}
	}
	return nil
}

func (l *lab) stopServers() {
	for _, s := range l.servers {
		s.stop()
	}
	l.servers = nil
}

func (l *lab) close() {
	l.stopServers()
	os.RemoveAll(l.dir)
}

// A trial takes one figure from a server that holds the row's filter.
type trial func(*server) (sample, error)

// A serverJob runs one trial on bloomd and on the peers.
type serverJob struct {
	setup         setup
	filter        filter
	fsync         string // everysec if empty
	trial         trial
	changesFilter bool // so it is made again for each trial
	// If it is named, the reference takes the peers' place. Its trial runs on bloomd.
	referenceName string
	reference     trial
}

func (j serverJob) sides(l *lab) ([]side, error) {
	count := 1 + len(l.options.Peer)
	if j.reference != nil {
		count = 1
	}
	if err := l.start(j.setup, count); err != nil {
		return nil, err
	}
	var sides []side
	for _, s := range l.servers[:count] {
		// Filled now, so that the trials of a pair follow each other closely.
		if err := s.prepare(j.filter, cmp.Or(j.fsync, "everysec")); err != nil {
			return nil, fmt.Errorf("filling %s: %w", s.name, err)
		}
		sides = append(sides, side{s.name, j.bind(s, j.trial)})
	}
	if j.reference != nil {
		sides = append(sides, side{j.referenceName, j.bind(l.servers[0], j.reference)})
	}
	return sides, nil
}

func (j serverJob) bind(s *server, take trial) func() (sample, error) {
	return func() (sample, error) {
		if err := s.prepare(j.filter, s.fsync); err != nil {
			return sample{}, err
		}
		result, err := take(s)
		if j.changesFilter {
			s.filter = nil
		}
		if err != nil {
			return sample{}, err
		}
		return result, s.settle()
	}
}

// fixed is a reference that is a stated limit.
func fixed(limit float64) trial {
	return func(*server) (sample, error) { return sample{value: limit}, nil }
}
