package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/bench/internal/load"
	"github.com/bloomd-io/bloomd/mirror"
)

func mirrorRows() []row {
	adds := func(name string, workload load.Workload, here, elsewhere int) row {
		job := serverJob{setup: setup{mirrors: true}, filter: partlyFull}.sending(workload)
		job.trial, job.referenceName, job.reference = withMirrors(here, elsewhere, job.trial), "no mirrors", job.trial
		return row{name: "mirror/" + name, target: 0.5, job: job}
	}
	small, large := batches(load.Adds, 100, 4), batches(load.Adds, 1000, 1)
	return []row{
		{name: "mirror/one-lookup", target: 100, job: serverJob{filter: standard, trial: singleLookups}},
		adds("madd-100-one-mirror", small, 1, 0),
		adds("madd-100-ten-mirrors", small, 1, 9),
		adds("madd-1000-ten-mirrors", large, 1, 9),
		adds("madd-1000-ten-on-one-core", large, 10, 0),
	}
}

// openMirror returns a mirror that holds a lease, and what closes it.
func (s *server) openMirror() (*mirror.Mirror, func(), error) {
	client := redis.NewClient(&redis.Options{Addr: s.nodes[0].Addr()})
	m, err := mirror.Open(context.Background(), client, load.Key)
	if err != nil {
		return nil, nil, errors.Join(err, client.Close())
	}
	closeBoth := func() { m.Close(); client.Close() }
	leased := func() (bool, error) {
		if stats := m.Stats(); !errors.Is(stats.Err, mirror.ErrNoLease) {
			return stats.Leased, stats.Err
		}
		return false, nil
	}
	if err := poll(leased); err != nil {
		closeBoth()
		return nil, nil, err
	}
	return m, closeBoth, nil
}

// singleLookups asks for one item at a time, from one goroutine: through a mirror, or on the peer through go-redis.
func singleLookups(s *server) (sample, error) {
	var contains func(context.Context, string) (bool, error)
	if s.isPeer() {
		client := redis.NewClient(&redis.Options{Addr: s.nodes[0].Addr()})
		defer client.Close()
		contains = func(ctx context.Context, item string) (bool, error) {
			return client.BFExists(ctx, load.Key, item).Result()
		}
	} else {
		m, closeMirror, err := s.openMirror()
		if err != nil {
			return sample{}, err
		}
		defer closeMirror()
		contains = m.ContainsString
	}
	items := make([]string, 1<<20) // more than the processor's caches hold
	for place := range items {
		items[place] = s.filter.hitOrMiss(place)
	}
	return s.warmThenMeter(func(ctx context.Context) (float64, error) {
		n, start := 0, time.Now()
		for ; n%256 != 0 || ctx.Err() == nil; n++ {
			if found, err := contains(context.Background(), items[n%len(items)]); err != nil {
				return 0, err
			} else if !found && n%2 == 0 {
				return 0, errDenied
			}
		}
		return float64(n) / time.Since(start).Seconds(), nil
	})
}

// withMirrors runs a trial beside mirrors on the load's core, and stand-ins for mirrors elsewhere. All must keep their leases.
func withMirrors(here, elsewhere int, take trial) trial {
	return func(s *server) (sample, error) {
		var leases []func() bool
		for range here {
			m, closeMirror, err := s.openMirror()
			if err != nil {
				return sample{}, err
			}
			defer closeMirror()
			leases = append(leases, func() bool { _, leased := m.View(); return leased })
		}
		for range elsewhere {
			m, err := s.openStandIn()
			if err != nil {
				return sample{}, err
			}
			defer m.close()
			leases = append(leases, m.leased)
		}
		stop, share := make(chan struct{}), make(chan float64)
		go func() { share <- leasedShare(leases, stop) }()
		result, err := take(s)
		close(stop)
		// Writers do not wait for a mirror without a lease, so the figure would be too good.
		if leased := <-share; err == nil && leased < 0.95 {
			err = fmt.Errorf("a mirror held a lease for only %.0f%% of the time", 100*leased)
		}
		return result, err
	}
}

// leasedShare returns the least share of the time for which any mirror had a lease.
func leasedShare(leases []func() bool, stop <-chan struct{}) float64 {
	for held, samples := make([]float64, len(leases)), 1.0; ; samples++ {
		for i, leased := range leases {
			if leased() {
				held[i]++
			}
		}
		select {
		case <-stop:
			return slices.Min(held) / samples
		case <-time.After(10 * time.Millisecond):
		}
	}
}
