package shared

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// maxKeys is the most keys in one script: enough to share the cost of starting it, and few enough not to block Redis.
const maxKeys = 100

// A chunker puts several keys in one command where the server allows it.
type chunker struct {
	// crossSlot is set for a server that has slots although its client is a plain
	// one, such as a cluster of one shard or behind a proxy.
	crossSlot atomic.Bool
}

// send calls f with the number of keys that one command may name. If the server answers CROSSSLOT, it calls f again with 1.
func (b *chunker) send(client redis.Cmdable, f func(width int) error) error {
	if _, plain := client.(*redis.Client); plain && !b.crossSlot.Load() {
		if err := f(maxKeys); !redis.HasErrorPrefix(err, "CROSSSLOT") {
			return err
		}
		b.crossSlot.Store(true)
	}
	return f(1)
}

// deleting returns a pipeline that deletes keys, width at a time.
func deleting(ctx context.Context, client redis.Cmdable, keys []string, width int, replicaLag time.Duration) redis.Pipeliner {
	pipe := client.Pipeline()
	for keys := range slices.Chunk(keys, width) {
		if replicaLag > 0 {
			pipe.Eval(ctx, deleteScript, keys, milliseconds(replicaLag))
		} else {
			pipe.Del(ctx, keys...)
		}
	}
	return pipe
}

// delete deletes keys in one round trip.
func (b *chunker) delete(ctx context.Context, client redis.Cmdable, keys []string, replicaLag time.Duration) error {
	return b.send(client, func(width int) error {
		_, err := deleting(ctx, client, keys, width, replicaLag).Exec(ctx)
		return err
	})
}

// An invocation is a script that perKey made, with its keys and arguments.
type invocation struct {
	script *redis.Script
	keys   []string
	common []any
	args   []any // equally many for each key
}

// A reply is a script's result for one key.
type reply struct {
	value any
	err   error
}

// evaluate runs a script on its keys in one round trip, or in two where a server
// has yet to see the script.
func (b *chunker) evaluate(ctx context.Context, client redis.Cmdable, in invocation) (replies []reply) {
	argsPerKey := len(in.args) / len(in.keys)
	_ = b.send(client, func(width int) error { // each reply has its own error
		pipe, chunks := client.Pipeline(), slices.Collect(slices.Chunk(in.keys, width))
		args := func(i int) []any {
			return slices.Concat(in.common, in.args[i*width*argsPerKey:][:len(chunks[i])*argsPerKey])
		}
		cmds := make([]*redis.Cmd, len(chunks))
		for i, keys := range chunks {
			cmds[i] = in.script.EvalSha(ctx, pipe, keys, args(i)...)
		}
		_, err := pipe.Exec(ctx)
		if err != nil {
			for i, keys := range chunks {
				if redis.HasErrorPrefix(cmds[i].Err(), "NOSCRIPT") {
					cmds[i] = in.script.Eval(ctx, pipe, keys, args(i)...)
				}
			}
			_, retryErr := pipe.Exec(ctx)
			err = cmp.Or(retryErr, err)
		}
		replies = make([]reply, 0, len(in.keys))
		for i, keys := range chunks {
			replies = appendReplies(replies, cmds[i], len(keys))
		}
		return err
	})
	return replies
}

func appendReplies(replies []reply, cmd *redis.Cmd, keys int) []reply {
	values, err := cmd.Slice()
	if err == nil && len(values) != keys {
		err = fmt.Errorf("%d replies from Redis for %d keys", len(values), keys)
	}
	if err != nil {
		return append(replies, errorReplies(err, keys)...)
	}
	for _, value := range values {
		err, _ := value.(error)
		replies = append(replies, reply{value, err})
	}
	return replies
}

func errorReplies(err error, keys int) []reply { return slices.Repeat([]reply{{err: err}}, keys) }
