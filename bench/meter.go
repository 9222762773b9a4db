package main

import (
	"cmp"
	"context"
	"os"
	"time"

	"github.com/prometheus/procfs"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// metered takes a figure, and notes how busy this process and the server were meanwhile.
func (s *server) metered(take func() (float64, error)) (sample, error) {
	stopProfile := s.startProfile()
	start, load, server := time.Now(), cpuSeconds(os.Getpid()), s.cpuSeconds()
	value, err := take()
	elapsed := time.Since(start).Seconds()
	result := sample{value, (cpuSeconds(os.Getpid()) - load) / elapsed, (s.cpuSeconds() - server) / elapsed}
	return result, cmp.Or(err, stopProfile())
}

// timed gives the seconds that work takes.
func (s *server) timed(work func() error) (sample, error) {
	return s.metered(func() (float64, error) {
		start := time.Now()
		err := work()
		return time.Since(start).Seconds(), err
	})
}

// warmThenMeter calls rate twice: briefly to warm up, then for a trial's duration.
func (s *server) warmThenMeter(rate func(context.Context) (float64, error)) (sample, error) {
	within := func(limit time.Duration) (float64, error) {
		ctx, cancel := context.WithTimeout(context.Background(), limit)
		defer cancel()
		return rate(ctx)
	}
	if _, err := within(min(s.lab.options.Duration/10, 100*time.Millisecond)); err != nil {
		return sample{}, err
	}
	return s.metered(func() (float64, error) { return within(s.lab.options.Duration) })
}

func (s *server) cpuSeconds() (total float64) {
	for _, node := range s.nodes {
		total += cpuSeconds(node.PID())
	}
	return total
}

// cpuSeconds returns the time that a process and its ended children have run, or 0 if it is gone.
func cpuSeconds(pid int) float64 {
	const ticksPerSecond = 100
	stat, err := inspect(pid, procfs.Proc.Stat)
	if err != nil {
		return 0
	}
	return stat.CPUTime() + float64(stat.CUTime+stat.CSTime)/ticksPerSecond
}

// inspect reads one of a process's files in /proc.
func inspect[Content any](pid int, read func(procfs.Proc) (Content, error)) (content Content, err error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return content, err
	}
	return read(process)
}

// memoryOf returns a process's resident memory, and the most that it has ever had.
func memoryOf(node *harness.Process) (resident, peak float64, err error) {
	status, err := inspect(node.PID(), procfs.Proc.NewStatus)
	return float64(status.VmRSS), float64(status.VmHWM), err
}
