// Bench measures bloomd beside RedisBloom and prints a Markdown table of ratios.
// It needs Linux, taskset and two cores. README.md describes the method.
package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/alecthomas/kong"
)

type compareCommand struct {
	Peer     []string      `sep:"none" placeholder:"COMMAND" env:"BLOOMD_BENCH_PEER" help:"Command line of a server with RedisBloom, without --port and --dir. Repeat it for several hosts: the best one for each row counts."`
	Rows     string        `default:"^core/" help:"Regular expression that selects rows by name."`
	List     bool          `help:"Print the names of the selected rows and stop."`
	Duration time.Duration `default:"1s" help:"Length of one timed trial."`
	Pairs    int           `default:"3" help:"Pairs of trials for each row."`
	Flags    string        `placeholder:"FLAGS" help:"Further flags for bloomd, as in --flags='--metrics-addr 127.0.0.1:9121'."`
	RESP3    bool          `name:"resp3" help:"Have the load generator speak RESP3 in every row."`
	Profile  string        `type:"path" placeholder:"DIR" help:"Write a CPU profile of each of bloomd's trials to DIR."`
	Python   string        `default:"python3" env:"BLOOMD_TEST_PYTHON" help:"A Python that has redis-py."`

	ServerCPU string `default:"0" help:"The core for the servers."`
	LoadCPU   string `default:"1" help:"The core for the load."`
}

func main() {
	var commands struct {
		Compare compareCommand `cmd:"" default:"withargs" help:"Measure rows against the peer (the default)."`
		Chart   chartCommand   `cmd:"" help:"Draw an SVG chart of results."`
		Soak    soakCommand    `cmd:"" help:"Run a light mixed load, and check that memory, disk and goroutines stay flat."`
	}
	parsed := kong.Parse(&commands, kong.Description("Measure bloomd beside RedisBloom. Data goes under TMPDIR, which should be a real disk."))
	parsed.FatalIfErrorf(parsed.Run())
}

// Run prints the table. A missed target is a result; only a row that could not be measured is an error.
func (c *compareCommand) Run() error {
	pattern, err := regexp.Compile(c.Rows)
	if err != nil {
		return fmt.Errorf("--rows: %w", err)
	}
	selected := slices.DeleteFunc(allRows(), func(r row) bool { return !pattern.MatchString(r.name) })
	switch {
	case len(selected) == 0:
		return errors.New("no row matches --rows: see --rows=. --list")
	case c.Pairs < 1 || c.Duration <= 0:
		return errors.New("--pairs and --duration must be positive")
	case c.List:
		for _, r := range selected {
			fmt.Println(r.name)
		}
		return nil
	}
	lab, err := newLab(c)
	if err != nil {
		return err
	}
	defer lab.close()

	report := newReport(os.Stdout)
	for _, r := range selected {
		outcome, err := lab.measure(r)
		if err != nil {
			lab.stopServers() // their state is unknown
		}
		report.add(r, outcome, err)
	}
	return report.finish()
}
