package filter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/guard/internal/inspect"
)

// A marker is an item that the guard adds to a filter to record a fact about it. Markers come in sets of markerItems,
// so that a false positive for a whole set has the chance rate^markerItems: 1e-16 at the servers' default rate.
const markerItems = 8

const bloomd = "bloomd"

func markers(kind, text string) []string {
	items := make([]string, markerItems)
	for i := range items {
		items[i] = fmt.Sprintf("\x00guard %s %d %s", kind, i, text)
	}
	return items
}

// distrustMarkers are added to a filter that is known to lack keys. They go
// with it when a rebuild replaces it.
var distrustMarkers = markers("distrust", "")

// An identity changes whenever a server may have lost adds.
//
// RedisBloom can come back with the filter but without its last adds: after a restart, which
// changes its run_id, or after a time as a replica, which changes only its master_replid.
// bloomd never loses an acknowledged add, so every bloomd has the same identity. A [version] shows its restores.
type identity struct{ run, replication string }

var errNoIdentity = errors.New("the filter's server has neither run_id nor master_replid in its INFO, so adds that it loses would go unnoticed")

func identify(server, replication *redis.InfoCmd) (identity, error) {
	if err := errors.Join(server.Err(), replication.Err()); err != nil {
		return identity{}, err
	}
	if server.Item("Server", "bloomd_version") != "" {
		return identity{run: bloomd}, nil
	}
	run, id := server.Item("Server", "run_id"), replication.Item("Replication", "master_replid")
	if run == "" && id == "" {
		return identity{}, errNoIdentity
	}
	return identity{"run " + run, id}, nil
}

// A seal is a set of markers that only a rebuild adds. Each lookup asks for them
// in the same command as for its keys. A filter that is missing, cleared or
// created by a stray add denies them, and then its other denials are ignored.
type seal struct {
	server identity
	// own names the server and the key type, and is what lookups require.
	own []string
	// common names the server's run alone. It tells another guard's filter from
	// none, and is all that guards of the first release ask for: without it,
	// they would replace the filter.
	common []string
	// asked is own and distrustMarkers, as the arguments that each lookup starts with.
	asked []any
}

func newSeal(server identity, keyType string) *seal {
	own := markers("seal", inspect.Digest(server.run, server.replication, keyType))
	return &seal{server, own, markers("seal", server.run), appendItems(nil, slices.Concat(own, distrustMarkers))}
}

func (s *seal) onBloomd() bool { return s.server.run == bloomd }

// A reading is what a filter answered.
type reading struct {
	found      []bool
	sealed     bool // for this key type, by the server that answered
	distrusted bool

	versioned bool // the server is bloomd
	version   version
	left      time.Duration // until the filter expires; read only along with the server's identity
}

var errOtherServer = errors.New("the filter's server keeps changing")

// probe looks up items, which may depend on the seal, in the filter at key. It asks for the server's
// identity in the same transaction, unless the server is known to be bloomd and verify is false.
func (r *Remote) probe(ctx context.Context, key string, items func(*seal) []string, verify bool) (reading, error) {
	result, err := r.probeOnce(ctx, key, items, verify)
	if errors.Is(err, errOtherServer) {
		return r.probeOnce(ctx, key, items, verify)
	}
	return result, err
}

func just(items []string) func(*seal) []string { return func(*seal) []string { return items } }

func (r *Remote) probeOnce(ctx context.Context, key string, itemsFor func(*seal) []string, verify bool) (reading, error) {
	seal := r.seal.Load()
	// A pipeline, unlike a plain call, is never answered from a client-side cache.
	pipe := r.client.Pipeline()
	var server, replication *redis.InfoCmd
	var left *redis.DurationCmd
	if verify || !seal.onBloomd() {
		pipe = r.client.TxPipeline() // keeps INFO on the key's node of a cluster
		// Before Redis 7, INFO takes one section.
		server, replication = pipe.InfoMap(ctx, "server"), pipe.InfoMap(ctx, "replication")
	}
	items := itemsFor(seal)
	var lookups []*redis.BoolSliceCmd
	for start := 0; start == 0 || start < len(items); start += maxItems {
		chunk := items[start:min(start+maxItems, len(items))]
		args := append(make([]any, 0, 2+2*markerItems+len(chunk)), "BF.MEXISTS", key)
		lookup := redis.NewBoolSliceCmd(ctx, appendItems(append(args, seal.asked...), chunk)...)
		if err := pipe.Process(ctx, lookup); err != nil {
			return reading{}, err
		}
		lookups = append(lookups, lookup)
	}
	var version func() version
	if seal.onBloomd() {
		if version = askVersion(ctx, pipe, key); verify {
			left = pipe.PTTL(ctx, key)
		}
	}
	if err := cause(pipe.Exec(ctx)); err != nil && !isMissing(err) {
		return reading{}, r.explain(err)
	}
	if server != nil {
		id, err := identify(server, replication)
		if id != seal.server && (err == nil || errors.Is(err, errNoIdentity)) {
			r.seal.Store(newSeal(id, r.config.KeyType))
			if err == nil {
				err = errOtherServer
			}
		}
		if err != nil {
			return reading{}, err
		}
	}
	result := reading{found: make([]bool, 0, len(items)), sealed: true}
	if version != nil {
		result.versioned, result.version = true, version()
		result.sealed = result.version.expiry > 0 // of a filter that does not expire, any old backup would pass
	}
	if left != nil {
		result.left = left.Val()
	}
	for _, lookup := range lookups {
		answers := lookup.Val()
		if len(answers) != len(lookup.Args())-2 {
			return reading{found: make([]bool, len(items))}, nil
		}
		result.sealed = result.sealed && all(answers[:markerItems])
		result.distrusted = result.distrusted || all(answers[markerItems:2*markerItems])
		result.found = append(result.found, answers[2*markerItems:]...)
	}
	return result, nil
}

func all(found []bool) bool { return !slices.Contains(found, false) }
