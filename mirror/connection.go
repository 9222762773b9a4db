package mirror

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// replyTimeout is for each of a mirror's own commands. The caller's may be shorter than a wait for changes, or absent.
const replyTimeout = 2 * time.Second

// These are a redis.Client and a redis.ClusterClient, or types that embed them.
type (
	plainClient   interface{ Options() *redis.Options }
	clusterClient interface {
		Options() *redis.ClusterOptions
		ForEachShard(context.Context, func(context.Context, *redis.Client) error) error
		ReloadState(context.Context)
	}
)

func checkClient(client redis.UniversalClient) error {
	switch c := client.(type) {
	case plainClient:
		return nil
	case clusterClient:
		if c.Options().ReadOnly {
			return errors.New("mirror: a client with ReadOnly, RouteRandomly or RouteByLatency may ask a replica that lacks the latest adds")
		}
		return nil
	case *redis.Ring, redis.MultiDBCtrl:
		return fmt.Errorf("mirror: a %T moves keys between servers that know nothing of each other's leases", client)
	}
	return fmt.Errorf("mirror: a %T does not tell how to connect: pass the redis.Client or redis.ClusterClient behind it", client)
}

// connect returns a client of the same server, as the same user. It makes a second connection only for Close, or for the map of slots.
//
// A mirror cannot share its caller's pool. Writers that wait for it would hold every connection,
// while it waited for one to confirm their writes.
func connect(ctx context.Context, client redis.UniversalClient) redis.UniversalClient {
	if cluster, ok := client.(clusterClient); ok {
		o := cluster.Options()
		return redis.NewClusterClient(&redis.ClusterOptions{
			Addrs: addresses(ctx, cluster), ClusterSlots: o.ClusterSlots, NewClient: o.NewClient,
			Dialer: o.Dialer, TLSConfig: o.TLSConfig, OnConnect: o.OnConnect, ClientName: o.ClientName, Protocol: o.Protocol,
			Username: o.Username, Password: o.Password, AuthEmptyPassword: o.AuthEmptyPassword, DisableIdentity: o.DisableIdentity,
			CredentialsProvider: o.CredentialsProvider, CredentialsProviderContext: o.CredentialsProviderContext,
			StreamingCredentialsProvider: o.StreamingCredentialsProvider,

			PoolSize: 2, PipelinePoolSize: -1, DialerRetries: 1, DialTimeout: replyTimeout, ReadTimeout: replyTimeout, ContextTimeoutEnabled: true,
		})
	}
	o := client.(plainClient).Options()
	return redis.NewClient(&redis.Options{
		Network: o.Network, Addr: o.Addr, DB: o.DB,
		Dialer: o.Dialer, TLSConfig: o.TLSConfig, OnConnect: o.OnConnect, ClientName: o.ClientName, Protocol: o.Protocol,
		Username: o.Username, Password: o.Password, AuthEmptyPassword: o.AuthEmptyPassword, DisableIdentity: o.DisableIdentity,
		CredentialsProvider: o.CredentialsProvider, CredentialsProviderContext: o.CredentialsProviderContext,
		StreamingCredentialsProvider: o.StreamingCredentialsProvider,

		PoolSize: 2, PipelinePoolSize: -1, DialerRetries: 1, DialTimeout: replyTimeout, ReadTimeout: replyTimeout, ContextTimeoutEnabled: true,
	})
}

// addresses returns the nodes that a client knows. Those that it was given may be long gone.
func addresses(ctx context.Context, cluster clusterClient) []string {
	var mu sync.Mutex
	all := slices.Clone(cluster.Options().Addrs)
	_ = cluster.ForEachShard(ctx, func(_ context.Context, node *redis.Client) error { // if it knows none, the first command says why
		mu.Lock()
		defer mu.Unlock()
		all = append(all, node.Options().Addr)
		return nil
	})
	slices.Sort(all)
	return slices.Compact(all)
}

// reroute has the clients of a cluster look for the key's leader. By themselves they would stay with a silent one for a minute.
func (m *Mirror) reroute(clients ...redis.UniversalClient) {
	for _, client := range clients {
		if cluster, ok := client.(clusterClient); ok && m.life.Err() == nil {
			cluster.ReloadState(m.life)
		}
	}
}
