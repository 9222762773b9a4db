package bulk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
)

// streamCapacity is the first capacity for input that cannot be counted: 140 kB at 0.01.
const streamCapacity = 100_000

// Params are what the user asks of the filter. Without a capacity a new one gets the input's number of items, if that can be known.
type Params struct {
	ErrorRate float64
	Capacity  uint64
}

// An adder reads the input of a load or a dedupe, and creates the filter if it is missing.
type adder struct {
	Params
	filter      Filter
	input       Input
	defaultRate float64 // 0 for the server's
	minCapacity uint64  // of a filter that is sized by its input

	feed    *feed
	missing bool
	counted int64 // the input's items, or -1
	// deferred is the capacity of a filter that the first add has to create, or 0.
	deferred uint64
}

// start checks an existing filter against the parameters and a file for faults, and starts to read.
func (a *adder) start(ctx context.Context, surveyed func(bytes int64)) error {
	exists, err := a.filter.exists(ctx)
	if exists {
		err = a.checkExisting(ctx)
	} else if redis.IsPermissionError(err) {
		err = nil // a user who may only write finds out by creating the filter
	}
	if err != nil {
		return err
	}
	if a.counted, err = a.input.survey(ctx, surveyed); err != nil {
		return err
	}
	a.missing, a.feed = !exists, startFeed(ctx, a.input)
	return nil
}

// next returns the next group, or errEnd.
func (a *adder) next(ctx context.Context) (group, error) {
	g, err := a.feed.take(ctx)
	// The filter is created only once there is an item. Otherwise an empty file, as from a failed
	// export, would create a tiny filter, which the next load would have to grow.
	if a.missing && (err == nil || errors.Is(err, errEnd) && a.Capacity != 0) {
		if err := a.create(ctx, err == nil); err != nil {
			return nil, err
		}
		a.missing = false
	}
	return g, err
}

func (a *adder) create(ctx context.Context, hasItems bool) error {
	capacity := cmp.Or(a.Capacity, streamCapacity)
	if a.Capacity == 0 && a.counted >= 0 {
		capacity = max(uint64(a.counted), a.minCapacity)
	}
	rate := cmp.Or(a.ErrorRate, a.defaultRate)
	if rate == 0 {
		rate, _ = strconv.ParseFloat(a.filter.Client.ConfigGet(ctx, "bf-error-rate").Val()["bf-error-rate"], 64)
	}
	// Where CONFIG GET is refused, only an add can give a filter the server's rate.
	if rate == 0 && hasItems {
		a.deferred = capacity
		return nil
	} else if rate == 0 {
		return errors.New("the server does not tell its bf-error-rate, so a filter with no items needs --error-rate")
	}
	switch err := a.filter.Client.Do(ctx, "BF.RESERVE", a.filter.Key, rate, capacity).Err(); {
	case redis.HasErrorPrefix(err, "item exists"):
		return a.checkExisting(ctx)
	case err != nil:
		return fmt.Errorf("creating the filter: %w", err)
	}
	a.input.note("created the filter with capacity %d and error rate %g", capacity, rate)
	return nil
}

// add is the sender's, but first creates the filter if that was deferred.
func (a *adder) add(ctx context.Context, s *sender, g group) ([]bool, error) {
	capacity := a.deferred
	a.deferred = 0
	added, err := s.add(ctx, g, false)
	if capacity == 0 || !isMissing(err) {
		return added, err
	}
	if added, err = s.send(ctx, g, false, "BF.INSERT", s.Key, "CAPACITY", capacity, "ITEMS"); len(added) > 0 {
		a.input.note("created the filter with capacity %d and the server's error rate", capacity)
	}
	return added, err
}

// checkExisting refuses a filter that cannot deliver the error rate asked for.
func (a *adder) checkExisting(ctx context.Context) error {
	if a.ErrorRate == 0 && a.Capacity == 0 {
		return nil
	}
	// Only a dump's header has RedisBloom's error rate.
	header, err := a.filter.Client.BFScanDump(ctx, a.filter.Key, 0).Result()
	var plan *dump.Plan
	if err == nil {
		plan, err = dump.ParseHeader([]byte(header.Data))
	}
	if err != nil {
		return fmt.Errorf("reading the filter's parameters: %w", err)
	}
	has := plan.Description.Params
	if a.ErrorRate != 0 && a.ErrorRate < has.ErrorRate {
		return fmt.Errorf("the filter exists with error rate %g, so it cannot deliver %g: use another key, or leave out --error-rate", has.ErrorRate, a.ErrorRate)
	}
	if a.ErrorRate > has.ErrorRate || a.Capacity != 0 && a.Capacity != has.Capacity {
		a.input.note("the filter exists, and keeps its capacity of %d and error rate of %g", has.Capacity, has.ErrorRate)
	}
	return nil
}
