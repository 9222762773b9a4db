package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/bloomd-io/bloomd/bench/internal/load"
)

// traffic is a row that counts items per second.
func traffic(name string, target float64, job serverJob, workloads ...load.Workload) row {
	return row{name: name, target: target, job: job.sending(workloads...)}
}

// sending returns the job with a trial that sends workloads.
func (j serverJob) sending(workloads ...load.Workload) serverJob {
	j.trial, j.changesFilter = throughput(workloads...), slices.ContainsFunc(workloads, load.Workload.Writes)
	return j
}

func throughput(workloads ...load.Workload) trial {
	return func(s *server) (sample, error) {
		generator, err := s.generator(workloads...)
		if err != nil {
			return sample{}, err
		}
		defer generator.Close()
		generator.Spin = !s.sharesLoadCore() && !s.lab.setup.mirrors
		var idle float64
		measured, err := s.warmThenMeter(func(ctx context.Context) (float64, error) {
			result, err := generator.Run(ctx)
			idle = result.Spun.Seconds() / result.Elapsed.Seconds()
			return float64(result.Items) / result.Elapsed.Seconds(), cmp.Or(err, s.checkAnswers(result))
		})
		measured.loadCPU = max(0, measured.loadCPU-idle)
		return measured, err
	}
}

func (s *server) generator(workloads ...load.Workload) (*load.Generator, error) {
	workloads = slices.Clone(workloads)
	for i := range workloads {
		workloads[i].RESP3 = workloads[i].RESP3 || s.lab.options.RESP3
	}
	return load.New(s.dial, s.filter.data(), workloads...)
}

// checkAnswers refuses a speed that bloomd reached by answering yes too often.
// The bound is loose: the tests of the filter check the rate itself.
func (s *server) checkAnswers(result load.Result) error {
	if result.Items == 0 {
		return errors.New("no request was answered within the trial")
	}
	const slack = 1000 // the last batch that a filter has room for repeats an item
	allowed := 2*cmp.Or(s.filter.errorRate, 0.01)*float64(result.Absent) + slack
	if !s.isPeer() && float64(result.FalsePositives) > allowed {
		return fmt.Errorf("%d false positives among %d absent items", result.FalsePositives, result.Absent)
	}
	return nil
}
