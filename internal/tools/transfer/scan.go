package transfer

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"math"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/internal/rdb"
	"github.com/bloomd-io/bloomd/internal/tools/remote"
)

// SCAN lists every key that exists throughout only if all its pages come from one table.
// A restart of Redis, a failover behind one address or a proxy that spreads calls breaks
// that, with no error. So each page comes with the server's identity, and what a
// scan has listed is compared with the number of keys.

const (
	scanPage = 2000
	maxScans = 5
)

// findFilters passes the keys of a database's selected filters to found, once each, and counts the other keys.
func (s *serverSource) findFilters(ctx context.Context, c *copier, database int, found func(keys []string) error) error {
	vanished := 0 // keys that were listed, and gone when they were read
	sift := func(keys []string) error {
		filters, missing, err := s.filtersAmong(ctx, c, database, keys)
		if err != nil {
			return err
		}
		gone := c.report.Gone
		err = found(filters)
		vanished += missing + c.report.Gone - gone
		return err
	}
	if s.options.Key != nil {
		return sift([]string{*s.options.Key})
	}

	// SCAN may return a key twice, and so may two shards. This is the only memory that grows with the source.
	seen, visit := map[[16]byte]uint32{}, uint32(0) // the last visit to a shard that listed each key
	return s.eachShard(ctx, func(node server) error {
		var listed int64
		visit, vanished = visit+1, 0
		repeated := func(key string) bool {
			sum := sha256.Sum256([]byte(key))
			last := seen[[16]byte(sum[:])]
			if last != visit {
				seen[[16]byte(sum[:])] = visit
				listed++
			}
			return last != 0
		}
		fewest, err := s.sizeToList(ctx, node, database)
		if err != nil {
			return err
		}
		for scans := 1; ; scans++ {
			info, err := node.scan(ctx, database, s.options.Match, func(keys []string) error { return sift(slices.DeleteFunc(keys, repeated)) })
			if err != nil {
				return err
			}
			size, err := s.sizeToList(ctx, node, database)
			fewest = min(fewest, size)
			// A scan lists too few keys if some were created and deleted meanwhile, and the next scan makes up for that.
			// No scan makes up for expired keys on a replica, which DBSIZE counts and SCAN does not list.
			switch short := fewest - listed; {
			case err != nil:
				return err
			case vanished > 0 && scans == 1: // such a key may have been renamed, to a place that the scan had passed
			case short <= 0, scans > 1 && short <= expiring(info, database):
				return nil
			case scans == maxScans:
				return fmt.Errorf("%s counts %d keys in database %d, and its SCAN lists only %d: if it is a proxy, copy from the servers behind it", node, fewest, database, listed)
			}
		}
	})
}

// scan goes once through a database, and returns the server's latest INFO.
func (s server) scan(ctx context.Context, database int, match string, found func(keys []string) error) (info *redis.InfoCmd, _ error) {
	for cursor := uint64(0); ; {
		var page *redis.ScanCmd
		if err := retryLeaderless(ctx, func() error {
			pipeline := s.Client(database).Pipeline()
			page, info = pipeline.Scan(ctx, cursor, match, scanPage), redis.NewInfoCmd(ctx, "INFO")
			_ = pipeline.Process(ctx, info) // which only queues it
			return cmp.Or(fromNode(s.send(ctx, pipeline)), s.checkSame(info), fromNode(page.Err()))
		}); err != nil {
			return nil, fmt.Errorf("listing the keys of %s: %w", s, err)
		}
		keys, next := page.Val()
		if err := found(keys); err != nil || next == 0 {
			return info, err
		}
		cursor = next
	}
}

// filtersAmong returns the keys that hold filters and how many are missing, and counts the others.
func (s *serverSource) filtersAmong(ctx context.Context, c *copier, database int, keys []string) (filters []string, missing int, _ error) {
	types := make([]*redis.StatusCmd, len(keys))
	if err := retryLeaderless(ctx, func() error {
		pipeline := s.keys(database).Pipeline()
		for i, key := range keys {
			types[i] = pipeline.Type(ctx, key)
		}
		_, err := pipeline.Exec(ctx)
		return err
	}); err != nil {
		return nil, 0, fmt.Errorf("asking %s for its keys' types: %w", s, err)
	}
	for i, key := range keys {
		switch name := types[i].Val(); {
		case name == "none":
			missing++
		case name != rdb.FilterType:
			c.skipType(key, name)
		case isPartial(key):
			c.report.Unfinished++
		default:
			filters = append(filters, key)
		}
	}
	return filters, missing, nil
}

func (s server) size(ctx context.Context, database int) (size int64, err error) {
	err = retryLeaderless(ctx, func() error {
		size, err = s.Client(database).DBSize(ctx).Result()
		return err
	})
	return size, fromNode(err)
}

// sizeToList returns how many keys a scan should list at this moment, or 0 if that cannot be known.
func (s *serverSource) sizeToList(ctx context.Context, node server, database int) (int64, error) {
	if s.options.Match != "" {
		return 0, nil
	}
	size, err := node.size(ctx, database)
	if err != nil && (!remote.IsReply(err) || isLeaderless(err)) {
		return 0, fmt.Errorf("counting the keys of %s: %w", node, err)
	}
	return size, nil
}

type keyCount struct{ keys, expiring int64 }

// keyCounts returns what INFO says of each database that has keys.
func keyCounts(info *redis.InfoCmd) (map[int]keyCount, error) {
	counts := map[int]keyCount{}
	for name, fields := range info.Val()["Keyspace"] {
		var database int
		var count keyCount
		if _, err := fmt.Sscanf(name+" "+fields, "db%d keys=%d,expires=%d", &database, &count.keys, &count.expiring); err != nil {
			return nil, fmt.Errorf("reading INFO: %w", err)
		}
		counts[database] = count
	}
	return counts, nil
}

// expiring returns how many keys of a database may have an expiry time.
func expiring(info *redis.InfoCmd, database int) int64 {
	counts, err := keyCounts(info)
	if err != nil || info.Err() != nil {
		return math.MaxInt64
	}
	return counts[database].expiring
}
