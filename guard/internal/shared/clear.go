package shared

import (
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/guard/internal/task"
)

const scanPage = 1000

var errHiddenCluster = errors.New("the client hides a Redis Cluster, whose nodes cannot be listed through it")

// Clear is Invalidate for all keys.
//
// SCAN may leave out a hash that is created while it runs. A fill creates the
// hash, for its lock, before it reads the database, so that one is up to date.
func (c *Cache) Clear(ctx context.Context) error {
	// On a ring, this voids the entries of the nodes that do not answer.
	reached, err := c.nodes.remove(ctx, nil)
	if err == nil {
		err = errors.Join(each(reached, func(_ int, client redis.UniversalClient) error { return c.deleteAll(ctx, client) })...)
	}
	if err != nil {
		return fmt.Errorf("deleting from Redis: %w", err)
	}
	return c.bus.publish(ctx, reached, []string{allKeys + c.bus.sender})
}

func (c *Cache) deleteAll(ctx context.Context, client redis.UniversalClient) error {
	switch client := client.(type) {
	case *redis.Client:
	case interface {
		redis.UniversalClient
		ForEachMaster(context.Context, func(context.Context, *redis.Client) error) error
	}:
		return client.ForEachMaster(ctx, func(ctx context.Context, node *redis.Client) error { return c.deleteListed(ctx, node, client) })
	default:
		if err := task.Do(ctx, c.tasks, c.timeout, func(ctx context.Context) error { return refuseCluster(ctx, client) }); err != nil {
			return err
		}
	}
	return c.deleteListed(ctx, client, client)
}

// refuseCluster keeps a wrapped client from scanning one node of many.
func refuseCluster(ctx context.Context, client redis.UniversalClient) error {
	pipe := client.Pipeline()
	info := pipe.InfoMap(ctx, "cluster")
	if _, err := pipe.Exec(ctx); err != nil {
		return err
	}
	if info.Item("Cluster", "cluster_enabled") == "1" {
		return errHiddenCluster
	}
	return nil
}

// deleteListed deletes through client the keys that node lists.
func (c *Cache) deleteListed(ctx context.Context, node, client redis.Cmdable) (err error) {
	for cursor := uint64(0); ; {
		from := cursor
		cursor, err = task.Call(ctx, c.tasks, task.Allowance(2*c.timeout, scanPage), func(ctx context.Context) (uint64, error) {
			keys, next, err := node.Scan(ctx, from, c.prefix+"*", scanPage).Result()
			if err == nil {
				err = c.chunker.delete(ctx, client, keys, 0)
			}
			return next, err
		}, nil)
		if err != nil || cursor == 0 {
			return err
		}
	}
}
