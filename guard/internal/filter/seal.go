package filter

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"
)

// A filter that was never sealed holds all of these by chance once in
// 1/rate^sealItems times: 1e16 at the servers' default rate.
const sealItems = 8

const bloomd = "bloomd"

// A seal is a set of items that only a rebuild adds. Each lookup asks for them
// in the same command as for its keys. A filter that is missing, cleared or
// created by a stray add denies them, and then its other denials are ignored.
//
// RedisBloom may come back from a restart or a failover with the filter but
// without its last adds, so there the items name the server's run. bloomd keeps
// what it acknowledged, and its seal lasts.
type seal struct {
	server string
	items  []string
}

func newSeal(server string) *seal {
	s := &seal{server: server}
	for i := range sealItems {
		s.items = append(s.items, fmt.Sprintf("\x00guard seal %d %s", i, server))
	}
	return s
}

func serverOf(info *redis.InfoCmd) string {
	if info.Item("Server", "bloomd_version") != "" {
		return bloomd
	}
	return "run " + info.Item("Server", "run_id")
}

var errOtherServer = errors.New("the filter's server keeps changing")

// probe looks items up in the filter at key, which must bear the seal of the
// server that answers. With identify it does not assume that bloomd is still there.
func (r *Remote) probe(ctx context.Context, key string, items []string, identify bool) ([]bool, error) {
	found, err := r.probeOnce(ctx, key, items, identify)
	if errors.Is(err, errOtherServer) {
		return r.probeOnce(ctx, key, items, identify)
	}
	return found, err
}

func (r *Remote) probeOnce(ctx context.Context, key string, items []string, identify bool) ([]bool, error) {
	seal := r.seal.Load()
	// A pipeline, unlike a plain call, is never answered from a client-side cache.
	pipe := r.client.Pipeline()
	var info *redis.InfoCmd
	if identify || seal.server != bloomd {
		pipe = r.client.TxPipeline() // keeps INFO on the key's node of a cluster
		info = pipe.InfoMap(ctx, "server")
	}
	var lookups []*redis.BoolSliceCmd
	for start := 0; start == 0 || start < len(items); start += maxItems {
		chunk := items[start:min(start+maxItems, len(items))]
		args := append(make([]any, 0, 2+sealItems+len(chunk)), "BF.MEXISTS", key)
		lookup := redis.NewBoolSliceCmd(ctx, appendItems(appendItems(args, seal.items), chunk)...)
		if err := pipe.Process(ctx, lookup); err != nil {
			return nil, err
		}
		lookups = append(lookups, lookup)
	}
	if _, err := pipe.Exec(ctx); err != nil && !isMissing(err) {
		return nil, err
	}
	if info != nil {
		if err := info.Err(); err != nil {
			return nil, err
		}
		if server := serverOf(info); server != seal.server {
			r.seal.Store(newSeal(server))
			return nil, errOtherServer
		}
	}
	found := make([]bool, 0, len(items))
	for _, lookup := range lookups {
		answers := lookup.Val()
		if len(answers) != len(lookup.Args())-2 || slices.Contains(answers[:sealItems], false) {
			return nil, ErrIncomplete
		}
		found = append(found, answers[sealItems:]...)
	}
	return found, nil
}
