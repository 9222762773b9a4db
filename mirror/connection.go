package mirror

import (
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

// replyTimeout is for each of a mirror's own commands. The caller's may be shorter than a wait for changes, or absent.
const replyTimeout = 2 * time.Second

// connect returns a client of the same server, as the same user. It makes a second connection only for Close, or for the map of slots.
//
// A mirror cannot share its caller's pool. Writers that wait for it would hold every connection,
// while it waited for one to confirm their writes.
func connect(client redis.UniversalClient) (redis.UniversalClient, error) {
	switch c := client.(type) {
	case interface{ Options() *redis.Options }:
		o := c.Options()
		client = redis.NewClient(&redis.Options{
			Network: o.Network, Addr: o.Addr, DB: o.DB, Dialer: o.Dialer, TLSConfig: o.TLSConfig, OnConnect: o.OnConnect,
			Username: o.Username, Password: o.Password, AuthEmptyPassword: o.AuthEmptyPassword,
			CredentialsProvider: o.CredentialsProvider, CredentialsProviderContext: o.CredentialsProviderContext,
			StreamingCredentialsProvider: o.StreamingCredentialsProvider,
			ClientName:                   o.ClientName, Protocol: o.Protocol, DisableIdentity: o.DisableIdentity, IdentitySuffix: "mirror",
			PoolSize: 2, PipelinePoolSize: -1, DialerRetries: 1, DialTimeout: replyTimeout, ReadTimeout: replyTimeout, ContextTimeoutEnabled: true,
		})
	case interface{ Options() *redis.ClusterOptions }:
		o := c.Options()
		if o.ReadOnly {
			return nil, errors.New("mirror: a client with ReadOnly, RouteRandomly or RouteByLatency may ask a replica that lacks the latest adds")
		}
		client = redis.NewClusterClient(&redis.ClusterOptions{
			Addrs: o.Addrs, ClusterSlots: o.ClusterSlots, NewClient: o.NewClient, Dialer: o.Dialer, TLSConfig: o.TLSConfig, OnConnect: o.OnConnect,
			Username: o.Username, Password: o.Password, AuthEmptyPassword: o.AuthEmptyPassword,
			CredentialsProvider: o.CredentialsProvider, CredentialsProviderContext: o.CredentialsProviderContext,
			StreamingCredentialsProvider: o.StreamingCredentialsProvider,
			ClientName:                   o.ClientName, Protocol: o.Protocol, DisableIdentity: o.DisableIdentity, IdentitySuffix: "mirror",
			PoolSize: 2, PipelinePoolSize: -1, DialerRetries: 1, DialTimeout: replyTimeout, ReadTimeout: replyTimeout, ContextTimeoutEnabled: true,
		})
	case *redis.Ring, redis.MultiDBCtrl:
		return nil, fmt.Errorf("mirror: a %T moves keys between servers that know nothing of each other's leases", client)
	default:
		return nil, fmt.Errorf("mirror: a %T does not tell how to connect: pass the redis.Client or redis.ClusterClient behind it", client)
	}
	return client, nil
}
