package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

type soakCommand struct {
	Duration time.Duration `default:"20m" help:"How long to run. The disk needs some minutes to show a whole cycle of snapshots."`
	Flags    string        `default:"--appendfsync everysec" help:"Flags for bloomd."`
}

// A gauge is something that must not grow. Its peak in the last third of the
// soak may pass that of the middle third by a fifth plus slack, which is
// what a snapshot adds when a sample happens to fall inside one.
type gauge struct {
	name  string
	slack float64
	read  func(*harness.Process) (float64, error)
}

var gauges = []gauge{
	{"Resident MB", 8, func(p *harness.Process) (float64, error) {
		resident, _, err := memoryOf(p)
		return resident / 1e6, err
	}},
	{"Disk MB", 30, func(p *harness.Process) (float64, error) { return float64(p.DirSize()) / 1e6, nil }},
	{"Goroutines", 15, infoNumber("goroutines")},
	{"Open files", 20, func(p *harness.Process) (float64, error) {
		count, err := inspect(p.PID(), procfs.Proc.FileDescriptorsLen)
		return float64(count), err
	}},
}

const soakPeriods = 12

// Run prints each gauge's peak in each period.
func (c *soakCommand) Run() error {
	binary, buildErr := harness.Binary()
	port, portErr := harness.FreePort()
	dir, dirErr := scratchDir()
	defer os.RemoveAll(dir)
	if err := errors.Join(buildErr, portErr, dirErr); err != nil {
		return err
	}
	node := &harness.Process{Command: []string{binary}, Flags: strings.Fields(c.Flags), Port: port, Dir: dir}
	defer node.Kill()
	if err := node.Start(); err != nil {
		return err
	}
	mix, err := newMix(node)
	if err != nil {
		return err
	}
	defer mix.client.Close()

	fmt.Print("| Until | Items |")
	for _, g := range gauges {
		fmt.Printf(" %s |", g.name)
	}
	fmt.Printf("\n|%s\n", strings.Repeat("--:|", 2+len(gauges)))
	peaks := make([][soakPeriods]float64, len(gauges))
	start := time.Now()
	for period := range soakPeriods {
		for until := c.Duration / soakPeriods * time.Duration(period+1); time.Since(start) < until; {
			if err := mix.runFor(min(time.Second, until-time.Since(start))); err != nil {
				return fmt.Errorf("%w\n%s", err, node.Output())
			}
			for i, g := range gauges {
				value, err := g.read(node)
				if err != nil {
					return fmt.Errorf("reading %s: %w", g.name, err)
				}
				peaks[i][period] = max(peaks[i][period], value)
			}
		}
		fmt.Printf("| %s | %d |", time.Since(start).Round(time.Second), mix.items)
		for i := range gauges {
			fmt.Printf(" %.0f |", peaks[i][period])
		}
		fmt.Println()
	}
	for i, g := range gauges {
		const third = soakPeriods / 3
		if middle, last := slices.Max(peaks[i][third:2*third]), slices.Max(peaks[i][2*third:]); last > 1.2*middle+g.slack {
			err = errors.Join(err, fmt.Errorf("%s grew from %.0f to %.0f", g.name, middle, last))
		}
	}
	return errors.Join(err, node.Stop())
}

func infoNumber(field string) func(*harness.Process) (float64, error) {
	return func(p *harness.Process) (float64, error) {
		client, err := p.Dial()
		if err != nil {
			return 0, err
		}
		defer client.Close()
		info, err := client.Info()
		if err != nil {
			return 0, err
		}
		return strconv.ParseFloat(info[field], 64)
	}
}
