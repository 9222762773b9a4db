package shared

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/guard/internal/task"
)

const (
	pingAfter        = 2 * time.Second // of silence; if the ping gets no answer in as long again, the bus subscribes anew
	resubscribeDelay = 200 * time.Millisecond
)

const (
	allKeys      = "*"
	failedSuffix = "/failed"
)

// A bus carries invalidations between processes, on the channel guard:<name>.
// A message is its sender's id, a space and a key, or else allKeys and the id.
// After a commit that failed, the id ends in failedSuffix.
type bus struct {
	config  Config
	tasks   *task.Group
	channel string
	sender  string
}

func newBus(config Config, tasks *task.Group) *bus {
	return &bus{config: config, tasks: tasks, channel: "guard:" + config.Name, sender: rand.Text()}
}

func (b *bus) publish(ctx context.Context, clients []redis.UniversalClient, messages []string) error {
	err := errors.Join(each(clients, func(_ int, client redis.UniversalClient) error {
		err := task.Do(ctx, b.tasks, task.Allowance(b.config.Policy.Timeout, len(messages)), func(ctx context.Context) error {
			pipe := client.Pipeline()
			for _, message := range messages {
				pipe.Publish(ctx, b.channel, message)
			}
			_, err := pipe.Exec(ctx)
			return err
		})
		task.Reroute(ctx, client, err)
		return err
	})...)
	if err != nil {
		return fmt.Errorf("telling the other processes: %w", err)
	}
	return nil
}

// listen keeps a subscription on client until ctx ends.
func (b *bus) listen(ctx context.Context, client redis.UniversalClient) {
	for reported := false; ; {
		subscribed, err := b.receive(ctx, client)
		if ctx.Err() == nil && (subscribed || !reported) {
			b.config.Policy.Logger.Warn("not receiving invalidations from a Redis server", "error", err)
			reported = true
		}
		if task.Sleep(ctx, resubscribeDelay) != nil {
			return
		}
	}
}

// receive handles messages until the subscription fails. go-redis's own
// Channel would drop them silently when it falls behind.
func (b *bus) receive(ctx context.Context, client redis.UniversalClient) (subscribed bool, _ error) {
	subscription := client.Subscribe(ctx, b.channel)
	defer subscription.Close()
	defer context.AfterFunc(ctx, func() { _ = subscription.Close() })()
	for pinged := false; ; {
		message, err := subscription.ReceiveTimeout(ctx, pingAfter)
		if pinged = errors.Is(err, os.ErrDeadlineExceeded) && !pinged; pinged {
			err = subscription.Ping(ctx)
		}
		if err != nil {
			return subscribed, err
		}
		switch message := message.(type) {
		case *redis.Subscription:
			subscribed = true
			b.config.Resubscribed()
		case *redis.Message:
			sender, key, ok := strings.Cut(message.Payload, " ")
			sender, failed := strings.CutSuffix(sender, failedSuffix)
			if ok && sender != b.sender {
				b.config.Invalidated(key, failed)
			} else if !ok && strings.HasPrefix(sender, allKeys) && sender != allKeys+b.sender {
				b.config.Cleared()
			}
		}
	}
}
