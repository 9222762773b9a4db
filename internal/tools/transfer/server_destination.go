package transfer

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/filter/layer"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/tools/remote"
)

const (
	// lease is how long a partial key outlives a copy that was killed.
	lease       = 10 * time.Minute
	cleanUpTime = 5 * time.Second
)

var errNativeLayout = refusal{errors.New("it was created by bloomd, whose hash and layout RedisBloom cannot read: " +
	"only filters that came from RedisBloom, or were made under --bf-layout redisbloom, can go back, so add this one's items there again")}

var errLosesExpansion = refusal{errors.New("the destination's RedisBloom is an early 2.2, " +
	"whose BF.LOADCHUNK would leave the filter unable to grow: upgrade it")}

// A serverDestination loads each filter under a partial key that expires, and then renames it.
type serverDestination struct {
	server
	replace bool
	merge   bool
	prefix  string // of this copy's partial keys
	// confined says that the user's ACL does not allow such keys. Each partial key then starts with its filter's key, so that a pattern like app:* covers it.
	confined bool
	// unchecked is the source, until it is known to be a different server from this one.
	unchecked *serverSource
	uploads   int
	// losesExpansion is nil until it has been tried.
	losesExpansion *bool
}

// An upload is a filter under its partial key.
type upload struct {
	*filter
	partial string
	replies []redis.Cmder // not yet checked
	// In a merge, the expiry time and the size of the filter that the destination has under the key.
	theirExpiry, theirSize *redis.Cmd
}

func openServerDestination(ctx context.Context, endpoint Endpoint, src source, options *Options) (*serverDestination, error) {
	connection, err := connect(ctx, endpoint)
	if err != nil {
		return nil, err
	}
	d := &serverDestination{server: connection, replace: options.Replace, merge: options.Merge, prefix: partialPrefix + rand.Text()[:13] + ":"}
	d.confined = redis.IsPermissionError(d.Client(d.Database).Persist(ctx, d.prefix).Err())
	if d.isRedisCluster() {
		err = errors.New("it is a node of a Redis cluster, whose failover could lose part of a filter unnoticed")
	} else if d.merge && !d.canMerge(ctx) {
		err = errors.New("--merge needs a bloomd that has BF.FORCEMERGE")
	} else if origin, ok := src.(*serverSource); ok {
		err = d.checkApart(ctx, origin, options)
	}
	if err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

// checkApart refuses to copy filters onto themselves, which would lose the items added meanwhile. A server or a
// group has many addresses, so it does not compare those. It writes a marker key here, and looks for it in the source.
func (d *serverDestination) checkApart(ctx context.Context, origin *serverSource, options *Options) error {
	if len(origin.databases) == 0 || options.As != nil && *options.As != *options.Key ||
		d.NamesDatabase && !slices.Contains(origin.databases, d.Database) {
		return nil
	}
	database := origin.databases[0]
	if d.NamesDatabase {
		database = d.Database
	}
	d.unchecked = origin
	return d.compareBy(ctx, database, d.prefix+"marker")
}

// compareBy makes that test with one marker key. If an ACL on either side forbids the key, the source stays unchecked.
func (d *serverDestination) compareBy(ctx context.Context, database int, marker string) error {
	client := d.keys(database)
	defer d.remove(ctx, client, []string{marker})
	transaction := client.TxPipeline()
	replies := []redis.Cmder{transaction.Do(ctx, "DEL", marker), transaction.Do(ctx, "BF.RESERVE", marker, 0.1, 1), renew(ctx, transaction, marker)}
	if err := d.send(ctx, transaction); err != nil {
		return err
	}
	if err := remote.FirstError(replies); redis.IsPermissionError(err) && d.confined {
		return nil
	} else if err != nil {
		return fmt.Errorf("writing to %s: %w", d, err)
	}
	switch seen, err := d.unchecked.keys(database).Exists(ctx, marker).Result(); {
	case redis.IsPermissionError(err):
		return nil
	case err != nil && !remote.IsAboutKey(err):
		return fmt.Errorf("comparing it with the source: %w", err)
	case seen > 0:
		return errSame
	}
	d.unchecked = nil
	return nil
}

// renew gives a partial key a new lease.
func renew(ctx context.Context, pipeline redis.Pipeliner, key string) redis.Cmder {
	return pipeline.Do(ctx, "PEXPIRE", key, lease.Milliseconds())
}

// beside returns a key of this copy that starts with a filter's name.
func (d *serverDestination) beside(f *filter, name string) string {
	return f.Key + ":" + d.prefix + name
}

func (d *serverDestination) write(ctx context.Context, filters []*filter) error {
	for i := 0; i < len(filters) && d.unchecked != nil; i++ {
		if err := d.compareBy(ctx, filters[i].Database, d.beside(filters[i], "marker")); err != nil {
			return fmt.Errorf("the destination: %w", err)
		}
	}
	client := d.keys(filters[0].Database)
	uploads, err := d.admit(ctx, client, filters)
	if err != nil {
		return err
	}
	for _, step := range []func(context.Context, *redis.Client, []*upload) error{d.create, d.fill, d.publish} {
		if err == nil {
			err = step(ctx, client, slices.DeleteFunc(slices.Clone(uploads), func(u *upload) bool { return u.err != nil }))
		}
	}
	if err == nil && d.merge {
		err = d.unite(ctx, client, slices.DeleteFunc(slices.Clone(uploads), func(u *upload) bool { return !errors.Is(u.err, errExists) }))
	}
	var leftovers []string
	for _, u := range uploads {
		if err != nil || u.err != nil || u.union != nil {
			leftovers = append(leftovers, u.partial)
		}
	}
	d.remove(ctx, client, leftovers)
	return err
}

// admit returns the filters that are worth sending.
func (d *serverDestination) admit(ctx context.Context, client *redis.Client, filters []*filter) (uploads []*upload, err error) {
	taken := make([]*redis.IntCmd, len(filters))
	yields := !d.replace && !d.merge
	if yields {
		pipeline := client.Pipeline()
		for i, f := range filters {
			taken[i] = pipeline.Exists(ctx, f.Key)
		}
		if err := d.send(ctx, pipeline); err != nil {
			return nil, err
		}
	}
	if d.losesExpansion == nil {
		d.losesExpansion = new(!d.isBloomd() && d.changesHeader(ctx, client))
	}
	for i, f := range filters {
		switch {
		case dump.WireFormat(f.plan.Description.Layout) == dump.Native && !d.isBloomd():
			f.err = errNativeLayout
		case *d.losesExpansion && f.plan.Description.Expansion > 0:
			f.err = errLosesExpansion
		case yields && taken[i].Val() > 0:
			f.err = errExists
		default:
			d.uploads++
			partial := d.prefix + strconv.Itoa(d.uploads)
			if d.confined {
				partial = d.beside(f, strconv.Itoa(d.uploads))
			}
			if d.clustered {
				partial = inSlotOf(f.Key, partial)
			}
			uploads = append(uploads, &upload{filter: f, partial: partial})
		}
	}
	return uploads, nil
}

// changesHeader reports whether a growing filter's header comes back other than it was loaded.
// Any failure here recurs with the filters, and is reported there.
func (d *serverDestination) changesHeader(ctx context.Context, client *redis.Client) bool {
	params := stack.Params{Layout: layer.RedisBloom, ErrorRate: 0.1, Capacity: 1, Expansion: 2}
	first := stack.LayerState{Shape: layer.SizeRedisBloom(params.Capacity, params.ErrorRate/2)}
	header := dump.NewPlan(stack.Description{Params: params, Layers: []stack.LayerState{first}}, dump.RedisBloom).Header()
	probe, transaction := d.prefix+"probe", client.TxPipeline()
	transaction.BFLoadChunk(ctx, probe, 1, header)
	dumped := transaction.BFScanDump(ctx, probe, 0)
	transaction.Del(ctx, probe)
	return d.send(ctx, transaction) == nil && dumped.Err() == nil && dumped.Val().Data != string(header)
}

// create sends the headers, in a transaction so that no partial key is ever without its lease.
func (d *serverDestination) create(ctx context.Context, client *redis.Client, uploads []*upload) error {
	transaction := client.TxPipeline()
	for _, u := range uploads {
		u.plan = inFormat(u.plan, dump.WireFormat(u.plan.Description.Layout))
		u.replies = append(u.replies, transaction.Do(ctx, "BF.LOADCHUNK", u.partial, 1, u.plan.Header()), renew(ctx, transaction, u.partial))
	}
	return d.exchange(ctx, transaction, uploads)
}

func (d *serverDestination) fill(ctx context.Context, client *redis.Client, uploads []*upload) error {
	pipeline := client.Pipeline()
	var chunks []byte // of the pipeline
	for _, u := range uploads {
		for piece, err := range u.pieces {
			if u.err = err; err != nil {
				break
			}
			if piece.Position == u.plan.End() {
				continue // RedisBloom's format has its counts in the header alone.
			}
			start := len(chunks)
			chunks = u.plan.Append(chunks, piece)
			u.replies = append(u.replies, pipeline.BFLoadChunk(ctx, u.partial, int64(piece.End())+1, chunks[start:]))
			if !isLarge(u.plan) {
				continue
			}
			u.replies = append(u.replies, renew(ctx, pipeline, u.partial))
			if err := d.exchange(ctx, pipeline, uploads); err != nil || u.err != nil {
				return err
			}
			chunks = chunks[:0]
		}
	}
	return d.exchange(ctx, pipeline, uploads)
}

// publish gives each filter its own expiry time and its real key in one step.
func (d *serverDestination) publish(ctx context.Context, client *redis.Client, uploads []*upload) error {
	rename := "RENAMENX"
	if d.replace {
		rename = "RENAME"
	}
	transaction := client.TxPipeline()
	timed, renamed, there := make([]*redis.Cmd, len(uploads)), make([]*redis.Cmd, len(uploads)), make([]*redis.Cmd, len(uploads))
	for i, u := range uploads {
		if u.ExpireAt == 0 {
			timed[i] = transaction.Do(ctx, "PERSIST", u.partial)
		} else {
			timed[i] = transaction.Do(ctx, "PEXPIREAT", u.partial, u.ExpireAt)
		}
		renamed[i] = transaction.Do(ctx, rename, u.partial, u.Key)
		if d.clustered {
			there[i] = transaction.Do(ctx, "EXISTS", u.Key)
		}
		if d.merge {
			renew(ctx, transaction, u.partial) // if it is still there
			u.theirExpiry, u.theirSize = transaction.Do(ctx, "PEXPIRETIME", u.Key), transaction.Do(ctx, "MEMORY", "USAGE", u.Key)
		}
	}
	repeats := d.repeats()
	if err := d.send(ctx, transaction); err != nil {
		return err
	}
	for i, u := range uploads {
		// A transaction whose reply was lost is sent again. If the first one ran, the partial key has gone.
		ranBefore := d.repeats() > repeats && redis.HasErrorPrefix(renamed[i].Err(), "no such key")
		switch err := remote.FirstError([]redis.Cmder{timed[i], renamed[i]}); {
		case u.ExpireAt != 0 && timed[i].Val() == int64(1) && redis.HasErrorPrefix(err, "no such key"):
			u.err = errGone
		case ranBefore && u.ExpireAt != 0 && u.ExpireAt <= time.Now().UnixMilli():
			u.err = errGone
		case ranBefore && there[i].Val() == int64(1):
		case err != nil:
			u.err = d.refused(err)
		case renamed[i].Val() == int64(0):
			u.err = errExists
		}
	}
	return nil
}

func (d *serverDestination) repeats() int64 {
	if d.cluster == nil {
		return 0
	}
	return d.cluster.Repeats()
}

// exchange sends a pipeline and fails each upload that got an error reply.
func (d *serverDestination) exchange(ctx context.Context, pipeline redis.Pipeliner, uploads []*upload) error {
	if err := d.send(ctx, pipeline); err != nil {
		return err
	}
	for _, u := range uploads {
		if err := remote.FirstError(u.replies); err != nil && u.err == nil {
			u.err = d.refused(err)
		}
		u.replies = u.replies[:0]
	}
	return nil
}

func (d *serverDestination) refused(reply error) error {
	return refusal{fmt.Errorf("%s replied: %w", d, reply)}
}

// remove deletes partial keys, even when the copy is cancelled. If it cannot, their leases end.
func (d *serverDestination) remove(ctx context.Context, client *redis.Client, keys []string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTime)
	defer cancel()
	pipeline := client.Pipeline()
	for _, key := range keys {
		pipeline.Del(ctx, key)
	}
	_, _ = pipeline.Exec(ctx)
}

func (d *serverDestination) commit(*Report) error { return nil }
