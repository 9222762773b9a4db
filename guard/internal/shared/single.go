package shared

import (
	"context"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/guard/internal/task"
)

// single is the topology in which Redis itself gives each key one home: one
// server, Sentinel or Cluster.
type single struct {
	node
	timeout, replicaLag time.Duration
	chunker             *chunker
	tasks               *task.Group
}

func (s *single) route(context.Context, string) (*node, error) { return &s.node, nil }

func (s *single) tripped() bool { return task.Tripped(s.breaker) }

func (s *single) remove(ctx context.Context, keys []string) ([]redis.UniversalClient, error) {
	err := task.Do(ctx, s.tasks, task.Allowance(s.timeout, len(keys)), func(ctx context.Context) error {
		return s.chunker.delete(ctx, s.client, keys, s.replicaLag)
	})
	task.Reroute(ctx, s.client, err)
	return []redis.UniversalClient{s.client}, err
}

// each calls f for all items at once, and returns its errors in their order.
func each[T any](items []T, f func(int, T) error) []error {
	errs := make([]error, len(items))
	var calls sync.WaitGroup
	for i, item := range items {
		calls.Go(func() { errs[i] = f(i, item) })
	}
	calls.Wait()
	return errs
}
