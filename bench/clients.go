package main

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/bloomd-io/bloomd/bench/internal/load"
)

//go:embed testdata/redis_py.py
var pythonClient string

// clientRows go through real clients, which take most of the time themselves.
func clientRows() []row {
	client := func(name string, take trial) row {
		return row{name: "clients/" + name, target: 1, job: serverJob{filter: standard, trial: take}}
	}
	return []row{
		client("go-redis-mexists-1000", goRedisBatches),
		client("redis-py-mexists-1000", redisPyBatches),
		client("redis-benchmark-pipeline-64", redisBenchmark(64, 8, 1e6)),
		client("redis-benchmark-50-connections", redisBenchmark(1, 50, 1e5)),
	}
}

const clientBatch = 1000

func goRedisBatches(s *server) (sample, error) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	client := redis.NewClient(&redis.Options{Addr: s.nodes[0].Addr()})
	defer client.Close()
	requests := make([][]any, 500)
	for i := range requests {
		for place := range clientBatch {
			requests[i] = append(requests[i], s.filter.hitOrMiss(place))
		}
	}
	return s.warmThenMeter(func(ctx context.Context) (float64, error) {
		var items atomic.Int64
		var group errgroup.Group
		start := time.Now()
		for range 8 {
			group.Go(func() error {
				for ctx.Err() == nil {
					answers, err := client.BFMExists(context.Background(), load.Key, requests[rand.IntN(len(requests))]...).Result()
					if err != nil {
						return err
					}
					for place := 0; place < clientBatch; place += 2 {
						if len(answers) != clientBatch || !answers[place] {
							return errDenied
						}
					}
					items.Add(int64(len(answers)))
				}
				return nil
			})
		}
		err := group.Wait()
		return float64(items.Load()) / time.Since(start).Seconds(), err
	})
}

func redisPyBatches(s *server) (sample, error) {
	options := s.lab.options
	requests := make([][][]byte, 100) // JSON would change strings that are not UTF-8
	for i := range requests {
		for place := range clientBatch {
			requests[i] = append(requests[i], []byte(s.filter.hitOrMiss(place)))
		}
	}
	encoded, err := json.Marshal(requests)
	if err != nil {
		return sample{}, err
	}
	return s.metered(func() (float64, error) {
		client := exec.Command(options.Python, "-c", pythonClient, decimal(s.nodes[0].Port), fmt.Sprint(options.Duration.Seconds()))
		client.Stdin = bytes.NewReader(encoded)
		out, err := output(client)
		if err != nil {
			return 0, err
		}
		return strconv.ParseFloat(strings.TrimSpace(out), 64)
	})
}

// redisBenchmark sends lookups that miss: the program can neither name the
// filter's items nor check answers. It runs for a count, here of about a trial's length on the peer.
func redisBenchmark(depth, connections int, perSecond float64) trial {
	return func(s *server) (sample, error) {
		return s.metered(func() (float64, error) {
			out, err := output(exec.Command("redis-benchmark", "-p", decimal(s.nodes[0].Port), "--csv",
				"-P", decimal(depth), "-c", decimal(connections), "-n", decimal(int(perSecond*s.lab.options.Duration.Seconds())),
				"-r", "1000000000", "BF.EXISTS", load.Key, "key:__rand_int__"))
			if err != nil {
				return 0, err
			}
			table, err := csv.NewReader(strings.NewReader(out)).ReadAll()
			if err != nil || len(table) != 2 {
				return 0, fmt.Errorf("redis-benchmark printed %q", out)
			}
			return strconv.ParseFloat(table[1][1], 64)
		})
	}
}

// output runs a program and returns what it printed, or an error that holds its complaint.
func output(cmd *exec.Cmd) (string, error) {
	var complaint strings.Builder
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("running %s: %w\n%s", cmd.Args[0], err, &complaint)
	}
	return string(out), nil
}
