package transfer

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/tools/backup"
)

// An Entry is a filter in a list. Its figures are those that bloomd's BF.INFO and BF.STATS give.
type Entry struct {
	backup.Label
	Items, Capacity, Size, Layers int64
	ErrorRate                     float64
	Layout                        string
	Window                        time.Duration
}

func entryOf(label backup.Label, d stack.Description) Entry {
	return Entry{label, int64(d.Count()), int64(d.TotalCapacity()), d.Size(), int64(len(d.Layers)), d.ErrorRate, d.Layout.String(), d.Window}
}

// List shows the filters that Copy would take from a source, and reports as Copy would. It reads a file to its end, which checks it.
func List(ctx context.Context, from Endpoint, options Options, show func(Entry)) (Report, error) {
	c := &copier{Options: options}
	c.listing = true
	src, err := c.openSource(ctx, from)
	if err != nil {
		return c.report, err
	}
	defer src.close()
	err = src.list(ctx, c, func(entry Entry) {
		c.selected++
		c.report.Copied++
		c.report.Bytes += uint64(entry.Size)
		show(entry)
	})
	return c.report, cmp.Or(err, c.checkSelection())
}

func (s *serverSource) list(ctx context.Context, c *copier, show func(Entry)) error {
	return s.visit(ctx, c, func(database int, keys []string) (again []failure, _ error) {
		found := func(entry Entry, err error) {
			if err == nil {
				show(entry)
			} else {
				again = c.leaveOrDefer(again, entry.Key, err)
			}
		}
		describe := s.describeByHeaders
		if s.isBloomd() {
			describe = s.describeByInfo
		}
		err := describe(ctx, database, keys, found)
		return again, err
	})
}

// describeByHeaders finds out as much as a copy would, which includes the filters that bloomd cannot take.
func (s *serverSource) describeByHeaders(ctx context.Context, database int, keys []string, found func(Entry, error)) error {
	readings, err := s.begin(ctx, database, keys)
	for _, r := range readings {
		if r.err == nil {
			found(entryOf(r.Label, r.plan.Description), nil)
		} else {
			found(Entry{Label: r.Label}, r.err)
		}
	}
	return err
}

// describeByInfo begins no dumps. bloomd would remember them, and forget those of a backup under way.
func (s *serverSource) describeByInfo(ctx context.Context, database int, keys []string, found func(Entry, error)) error {
	pipeline := s.keys(database).Pipeline()
	infos, stats, expiries := make([]*redis.Cmd, len(keys)), make([]*redis.Cmd, len(keys)), make([]*redis.Cmd, len(keys))
	for i, key := range keys {
		infos[i], stats[i], expiries[i] = pipeline.Do(ctx, "BF.INFO", key), pipeline.Do(ctx, "BF.STATS", key), pipeline.Do(ctx, "PEXPIRETIME", key)
	}
	if err := s.send(ctx, pipeline); err != nil {
		return fmt.Errorf("describing filters: %w", err)
	}
	for i, key := range keys {
		info, infoErr := fieldsOf[int64](infos[i])
		stats, statsErr := parseStats(stats[i])
		expiry, expiryErr := expiries[i].Int64()
		found(Entry{
			backup.Label{Database: database, Key: key, ExpireAt: max(expiry, 0)},
			info["Number of items inserted"], info["Capacity"], info["Size"], info["Number of filters"],
			stats.askedRate, stats.layout, stats.window,
		}, interpret(cmp.Or(infoErr, statsErr, expiryErr)))
	}
	return nil
}
