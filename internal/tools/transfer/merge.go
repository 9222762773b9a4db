package transfer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

// A union is the error rates of a merged filter.
type union struct{ askedRate, estimatedRate float64 }

func (d *serverDestination) canMerge(ctx context.Context) bool {
	// With no arguments, a server that has the command complains of that.
	return d.isBloomd() && !redis.HasErrorPrefix(d.Client(d.Database).Do(ctx, "BF.FORCEMERGE").Err(), "unknown command")
}

// unite merges uploads into the filters that have their keys. One that is refused leaves that filter as it was.
func (d *serverDestination) unite(ctx context.Context, client *redis.Client, uploads []*upload) error {
	for rest := uploads; len(rest) > 0; {
		// Each merge by itself waits for the disk, so small ones share a transaction. A large one in there would hold up other keys.
		group, pipeline := rest[:1], client.Pipeline()
		if n := leadingSmall(rest); n > 1 {
			group, pipeline = rest[:n], client.TxPipeline()
		}
		for _, u := range group {
			u.err, u.replies = nil, append(u.replies, pipeline.Do(ctx, "BF.FORCEMERGE", u.Key, u.partial))
		}
		if err := d.exchange(ctx, pipeline, group); err != nil {
			return err
		}
		rest = rest[len(group):]
	}

	pipeline, stats := client.Pipeline(), make([]*redis.Cmd, len(uploads))
	for i, u := range uploads {
		if u.err != nil {
			u.err = refusal{fmt.Errorf("%w; the destination keeps its own, and --key with --as puts this one beside it", u.err)}
			continue
		}
		extendExpiry(ctx, pipeline, u)
		stats[i] = pipeline.Do(ctx, "BF.STATS", u.Key)
	}
	if err := d.exchange(ctx, pipeline, uploads); err != nil {
		return err
	}
	for i, u := range uploads {
		if u.err == nil {
			u.union, u.err = d.outcome(u, stats[i])
		}
	}
	return nil
}

// leadingSmall returns how many of the uploads, with the filters that they go into, make a batch.
func leadingSmall(uploads []*upload) (count int) {
	var bytes uint64
	for _, u := range uploads {
		theirs, _ := u.theirSize.Uint64()
		if bytes += u.plan.Size() + theirs; bytes > batchBytes {
			break
		}
		count++
	}
	return count
}

// extendExpiry gives a union the later of the two expiry times, so that no item of either goes early.
func extendExpiry(ctx context.Context, pipeline redis.Pipeliner, u *upload) {
	switch theirs, _ := u.theirExpiry.Int64(); {
	case theirs < 0:
	case u.ExpireAt == 0:
		u.replies = append(u.replies, pipeline.Persist(ctx, u.Key))
	default:
		// NX is for a filter that expired just before the merge, which then created it without an expiry time.
		u.replies = append(u.replies,
			pipeline.Do(ctx, "PEXPIREAT", u.Key, max(u.ExpireAt, theirs), "NX"), pipeline.Do(ctx, "PEXPIREAT", u.Key, u.ExpireAt, "GT"))
	}
}

func (d *serverDestination) outcome(u *upload, reply *redis.Cmd) (*union, error) {
	stats, err := parseStats(reply)
	switch {
	case err == nil:
		return &union{min(stats.askedRate, u.plan.Description.ErrorRate), stats.estimatedRate}, nil
	case !errors.Is(interpret(err), errGone):
		return nil, d.refused(err)
	case u.ExpireAt != 0 && u.ExpireAt <= time.Now().UnixMilli():
		return nil, errGone
	}
	return nil, refusal{errors.New("the destination's filter expired or was deleted just after the merge")}
}
