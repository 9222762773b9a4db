package filter

import (
	"context"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

// A repair is a rebuild of a filter that was complete but not trusted. Its
// cause, such as a program that inserts rows, may last, so each repair makes
// the next wait longer.
const (
	firstPause   = 10 * time.Second
	longestPause = time.Hour
	// repairsLast is how long after a pause ends the repairs so far still count.
	repairsLast = time.Hour
)

// ShrinkAfter is how long after a short scan the count that it fell short of is
// forgotten, since the table may really have shrunk.
const ShrinkAfter = 10 * time.Minute

// pauseAfter returns the pause after a repair, given the number of earlier repairs and the time that this one took.
func pauseAfter(repairs int64, took time.Duration) time.Duration {
	return min(max(firstPause, took)<<min(repairs, 10), max(longestPause, 10*took))
}

// ForgetRebuilds adds forgottenMarker to the builder key, so that the build in progress records no history.
const forgottenMarker = "forgotten"

// history is what earlier rebuilds leave for the next.
type history struct {
	scanned uint64 // keys, by the last scan
	repairs int64
}

// bloomd stores only Bloom filters, so a count is kept in one: it holds an item for each bit of the count that is set.
const countBits = 48

// countItems returns the items that stand for the bits that are set in count.
func (r *Remote) countItems(count uint64) (items []string) {
	for bit := range countBits {
		if count>>bit&1 == 1 {
			items = append(items, r.config.KeyType+" "+strconv.Itoa(bit))
		}
	}
	return items
}

func (r *Remote) readHistory(ctx context.Context, tx *redis.Tx) (h history, err error) {
	bits, err := tx.BFMExists(ctx, r.scanned, appendItems(nil, r.countItems(1<<countBits-1))...).Result()
	if err != nil && !isMissing(err) {
		return h, err
	}
	for bit, set := range bits {
		if set {
			h.scanned |= 1 << bit
		}
	}
	h.repairs, err = cardinality(ctx, tx, r.repairs)
	return h, err
}

func (r *Remote) recordScan(ctx context.Context, pipe redis.Pipeliner, count uint64) {
	pipe.Del(ctx, r.scanned)
	if count > 0 {
		record(ctx, pipe, r.scanned, r.countItems(count)...)
	}
}

func (r *Remote) recordRepair(ctx context.Context, pipe redis.Pipeliner, token string, pause time.Duration) {
	record(ctx, pipe, r.pause, token)
	pipe.PExpire(ctx, r.pause, pause)
	record(ctx, pipe, r.repairs, token)
	pipe.PExpire(ctx, r.repairs, pause+repairsLast)
}

// expireLastCount lets the last scan's count expire, unless it does already.
func (r *Remote) expireLastCount(ctx context.Context) error {
	left, err := r.client.PTTL(ctx, r.scanned).Result()
	if err != nil || left >= 0 {
		return err
	}
	return r.client.PExpire(ctx, r.scanned, ShrinkAfter).Err()
}

// record adds items to a small filter that is as good as exact, and creates it if need be.
func record(ctx context.Context, pipe redis.Pipeliner, key string, items ...string) {
	pipe.Do(ctx, appendItems([]any{"BF.INSERT", key, "CAPACITY", 100, "ERROR", 1e-12, "ITEMS"}, items)...)
}

func cardinality(ctx context.Context, tx *redis.Tx, key string) (int64, error) {
	count, err := tx.BFCard(ctx, key).Result()
	if isMissing(err) {
		return 0, nil
	}
	return count, err
}
