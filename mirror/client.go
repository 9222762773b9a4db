package mirror

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unsafe"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/internal/filter/layer"
)

// maxAsked is the most items in one command.
const maxAsked = 1000

var (
	errDropped = errors.New("the server has ended this copy")
	errReply   = errors.New("the server's reply is not that of the mirror protocol")

	// fullServer has the beginnings of the errors of a server that has no room for another mirror.
	fullServer = []string{"MISCONF ", "OOM ", "too many ", "the memory for mirrors"}
)

// ask looks items up on the server. It copies them, so that the callers' need not be on the heap.
func ask[T layer.Item](ctx context.Context, m *Mirror, items []T, found []bool) error {
	if m.life.Err() != nil {
		return ErrClosed
	}
	m.remote.Add(uint64(len(items)))
	for len(items) > 0 {
		args := make([]any, min(len(items), maxAsked))
		for i := range args {
			args[i] = strings.Clone(layer.Text(items[i]))
		}
		// A pipeline, unlike a plain call, is never answered from a client-side cache.
		pipe := m.client.Pipeline()
		lookup := pipe.BFMExists(ctx, m.key, args...)
		if _, err := pipe.Exec(ctx); err != nil {
			if ctx.Err() == nil {
				m.reroute(m.client)
			}
			return fmt.Errorf("looking up in %q: %w", m.key, m.explain(err))
		} else if len(lookup.Val()) != len(args) {
			return errReply
		}
		copy(found, lookup.Val())
		items, found = items[len(args):], found[len(args):]
	}
	return nil
}

// call sends a command for the mirror's key.
func (m *Mirror) call(ctx context.Context, name string, args ...any) *redis.Cmd {
	cmd := redis.NewCmd(ctx, append([]any{name, m.key}, args...)...)
	cmd.SetErr(m.send(ctx, cmd))
	return cmd
}

// send returns errDropped for a null reply.
func (m *Mirror) send(ctx context.Context, cmd redis.Cmder) error {
	cmd.SetFirstKeyPos(1)
	err := m.own.Process(ctx, cmd)
	if errors.Is(err, redis.Nil) {
		return errDropped
	}
	return m.explain(err)
}

// explain adds the remedy to a redirect that the client cannot follow.
func (m *Mirror) explain(err error) error {
	if _, plain := m.client.(plainClient); plain && redis.HasErrorPrefix(err, "MOVED ") {
		return fmt.Errorf("the key is on another shard of a cluster, so its mirror needs a redis.ClusterClient: %w", err)
	}
	return err
}

// field returns a member of an array reply, and sets err if there is none of that type.
func field[T int64 | string](reply []any, i int, err *error) (value T) {
	ok := i < len(reply)
	if ok {
		value, ok = reply[i].(T)
	}
	if !ok && *err == nil {
		*err = errReply
	}
	return value
}

// readOnly views a reply as bytes. A copy would double the garbage that each add makes.
func readOnly(reply string) []byte { return unsafe.Slice(unsafe.StringData(reply), len(reply)) }

func isUnsupported(err error) bool { return redis.HasErrorPrefix(err, "unknown command") }

// isExpected reports whether an error only means that there can be no copy for now, while lookups work.
func isExpected(err error) bool {
	return isUnsupported(err) || errors.Is(err, errDropped) || errors.Is(err, ErrNoFilter) ||
		slices.ContainsFunc(fullServer, func(prefix string) bool { return redis.HasErrorPrefix(err, prefix) })
}
