package bulk

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/internal/dump"
	"github.com/bloomd-io/bloomd/internal/stack"
)

// streamCapacity is the first capacity for input that cannot be counted: 140 kB at 0.01.
const streamCapacity = 100_000

// prepare checks an existing filter against the options, or returns what creates a missing one.
func (l *loader) prepare(ctx context.Context, input io.Reader) (create func() error, err error) {
	if err := l.client.BFInfo(ctx, l.key).Err(); err == nil {
		return nil, l.checkExisting(ctx)
	} else if !redis.HasErrorPrefix(err, "not found") {
		return nil, fmt.Errorf("looking at the filter: %w", err)
	}
	capacity := l.Capacity
	if capacity == 0 {
		if capacity, err = l.capacityFor(ctx, input); err != nil {
			return nil, err
		}
	}
	return func() error {
		rate := l.ErrorRate
		if rate == 0 {
			// A server that will not tell has RedisBloom's default.
			configured, _ := strconv.ParseFloat(l.client.ConfigGet(ctx, "bf-error-rate").Val()["bf-error-rate"], 64)
			rate = cmp.Or(configured, stack.Defaults.ErrorRate)
		}
		switch err := l.client.Do(ctx, "BF.RESERVE", l.key, rate, capacity).Err(); {
		case redis.HasErrorPrefix(err, "item exists"):
			return l.checkExisting(ctx)
		case err != nil:
			return fmt.Errorf("creating the filter: %w", err)
		}
		l.note("created the filter with capacity %d and error rate %g", capacity, rate)
		return nil
	}, nil
}

// Size returns the size of an input that is a regular file, and otherwise -1.
func Size(input io.Reader) int64 {
	if file, ok := input.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return info.Size()
		}
	}
	return -1
}

// capacityFor counts the items of an input that can be read twice.
func (l *loader) capacityFor(ctx context.Context, input io.Reader) (items uint64, err error) {
	if Size(input) < 0 {
		return streamCapacity, nil
	}
	file := input.(*os.File)
	start, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return 0, err
	}
	if err := forEachItem(cancellable{ctx, input}, l.Trim, func([]byte, int64) { items++ }); err != nil {
		return 0, err
	}
	_, err = file.Seek(start, io.SeekStart)
	return max(items, stack.Defaults.Capacity), err
}

// checkExisting refuses a filter that cannot deliver the error rate asked for.
func (l *loader) checkExisting(ctx context.Context) error {
	if l.ErrorRate == 0 && l.Capacity == 0 {
		return nil
	}
	// Only a dump's header has RedisBloom's error rate.
	header, err := l.client.BFScanDump(ctx, l.key, 0).Result()
	var plan *dump.Plan
	if err == nil {
		plan, err = dump.ParseHeader([]byte(header.Data))
	}
	if err != nil {
		return fmt.Errorf("reading the filter's parameters: %w", err)
	}
	has := plan.Description.Params
	if l.ErrorRate != 0 && l.ErrorRate < has.ErrorRate {
		return fmt.Errorf("the filter exists with error rate %g, so it cannot deliver %g: use another key, or leave out --error-rate", has.ErrorRate, l.ErrorRate)
	}
	if l.ErrorRate > has.ErrorRate || l.Capacity != 0 && l.Capacity != has.Capacity {
		l.note("the filter exists, and keeps its capacity of %d and error rate of %g", has.Capacity, has.ErrorRate)
	}
	return nil
}
