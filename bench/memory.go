package main

import (
	"errors"
	"fmt"

	"github.com/bloomd-io/bloomd/bench/internal/load"
)

func memoryRows() []row {
	size := func(name string, target float64, job serverJob) row {
		return row{name: "memory/" + name, unit: bytesUsed, target: target, once: true, job: job}
	}
	var rows []row
	for _, rate := range []string{"0.02", "0.01", "1e-3", "1e-4", "1e-6", "1e-9"} {
		rows = append(rows,
			size("reserved-"+rate, 1.05, serverJob{trial: reservedSize(rate, "1000000")}),
			size("nonscaling-"+rate, 1.11, serverJob{trial: reservedSize(rate, "1000000", "NONSCALING")}))
	}
	return append(rows, size("default-grown-to-5m", 0.8, serverJob{filter: grown, trial: reportedSize}))
}

func reservedSize(parameters ...string) trial {
	return func(s *server) (sample, error) {
		if err := s.call(append([]string{"BF.RESERVE", load.Key}, parameters...)...); err != nil {
			return sample{}, err
		}
		size, err := reportedSize(s)
		return size, errors.Join(err, s.call("DEL", load.Key))
	}
}

func reportedSize(s *server) (sample, error) {
	reply, err := s.control.Call("BF.INFO", load.Key)
	size := reply.Fields()["Size"].Int()
	if err == nil && size <= 0 {
		err = fmt.Errorf("BF.INFO answered %q", reply)
	}
	return sample{value: float64(size)}, err
}

func residentMemory(s *server) (sample, error) {
	resident, _, err := memoryOf(s.nodes[0])
	return sample{value: resident}, err
}
