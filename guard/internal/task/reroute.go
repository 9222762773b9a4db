package task

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// Reroute has a cluster's client reload its map of slots, if a call has failed. By itself it would keep
// sending to a silent leader for a minute, and its transactions to a dead one too.
func Reroute(ctx context.Context, client redis.UniversalClient, failure error) {
	if cluster, ok := client.(interface{ ReloadState(context.Context) }); ok && failure != nil && ctx.Err() == nil {
		cluster.ReloadState(ctx)
	}
}
