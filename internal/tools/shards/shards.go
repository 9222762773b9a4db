// Package shards adds, fills and removes the shards of a cluster, for "bloomd cluster".
// It keeps no state: the servers finish or abandon each move, and a new run plans from what it finds.
package shards

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/internal/cluster/report"
	"github.com/bloomd-io/bloomd/internal/tools/remote"
)

const (
	pollInterval = 25 * time.Millisecond
	// patience is how long a shard may fail to answer, or to take a move.
	patience = 30 * time.Second
	// unownedReports in a row, which take some seconds, show that slots have no owner.
	unownedReports = 120
)

// A Cluster is reached through one node, which asks the others. If that node is lost, another takes its place.
type Cluster struct {
	server *remote.Server // the node of the URL
	nodes  *remote.Cluster
}

// Connect reaches the cluster or group of the node at a URL.
func Connect(ctx context.Context, address string, credentials remote.Credentials) (*Cluster, error) {
	server, err := remote.Open(address, credentials)
	if err != nil {
		return nil, err
	}
	c := &Cluster{server: server}
	if _, err := c.ShardID(ctx); err != nil {
		server.Close()
		if strings.Contains(err.Error(), "cluster support disabled") {
			return nil, fmt.Errorf("%s is a single node: start it with --raft-addr and --peers, which makes it a group of one", server)
		} else if redis.HasErrorPrefix(err, "unknown subcommand") {
			return nil, fmt.Errorf("%s runs a version that has no clusters: upgrade its group first", server)
		}
		return nil, server.ConnectError(err)
	}
	c.nodes = remote.NewCluster(ctx, server)
	return c, nil
}

// Close closes the connections.
func (c *Cluster) Close() { c.nodes.Close() }

// do runs a subcommand of CLUSTER on any node, and returns its reply if that is text.
func (c *Cluster) do(ctx context.Context, args ...any) (string, error) {
	reply, err := c.nodes.Client(0).Do(ctx, append([]any{"CLUSTER"}, args...)...).Result()
	text, _ := reply.(string)
	return text, err
}

// ShardID returns the id of the node's own shard.
func (c *Cluster) ShardID(ctx context.Context) (string, error) {
	return c.server.Client(0).Do(ctx, "CLUSTER", "MYSHARDID").Text()
}

// Report describes the shards, with their slots' loads or without.
func (c *Cluster) Report(ctx context.Context, loads bool) (shards []report.Shard, err error) {
	args := []any{"REPORT"}
	if loads {
		args = append(args, "SLOTS")
	}
	text, err := c.do(ctx, args...)
	if err != nil {
		return nil, err
	} else if err := json.Unmarshal([]byte(text), &shards); err != nil || len(shards) == 0 {
		return nil, fmt.Errorf("%s sent no report that can be read", c.server)
	}
	return shards, nil
}

// Add makes another, empty group a shard, and returns its id.
func (c *Cluster) Add(ctx context.Context, group *Cluster) (string, error) {
	settings, err := group.server.Client(0).ConfigGet(ctx, "raft-addr").Result()
	if err != nil {
		return "", fmt.Errorf("asking %s for its --raft-addr: %w", group.server, err)
	}
	host, port, err := net.SplitHostPort(settings["raft-addr"])
	if err != nil {
		return "", fmt.Errorf("%s is not a node of a group", group.server)
	}
	return c.do(ctx, "ADDSHARD", host, port)
}

// ShareDefaults gives a shard that has no slots the cluster's parameters for new filters, so that a key's error rate does
// not depend on its slot. It returns the settings that it changed, each as its name and value.
func (c *Cluster) ShareDefaults(ctx context.Context, id string, shard *Cluster) (changed []string, _ error) {
	all, err := c.Report(ctx, false)
	if i := slices.IndexFunc(all, func(r report.Shard) bool { return r.ID == id }); i < 0 || len(all[i].Slots) > 0 {
		return nil, err
	}
	wanted, err := c.server.Client(0).ConfigGet(ctx, "bf-*").Result()
	if err != nil {
		return nil, err
	}
	has, err := shard.server.Client(0).ConfigGet(ctx, "bf-*").Result()
	for _, name := range []string{"bf-error-rate", "bf-initial-size", "bf-expansion-factor"} {
		if err == nil && has[name] != wanted[name] {
			err, changed = shard.server.Client(0).ConfigSet(ctx, name, wanted[name]).Err(), append(changed, name+" "+wanted[name])
		}
	}
	return changed, err
}

// Remove takes a shard that has no slots out of the cluster.
func (c *Cluster) Remove(ctx context.Context, id string) error {
	return poll(ctx, func() (bool, error) {
		_, err := c.do(ctx, "REMOVESHARD", id)
		if redis.HasErrorPrefix(err, report.NoSuchShard) {
			err = final{err}
		}
		return err == nil, err
	})
}

// A final error ends a poll at once.
type final struct{ error }

// poll calls attempt until it is done, or has failed for too long.
func poll(ctx context.Context, attempt func() (done bool, err error)) error {
	for fine := time.Now(); ; {
		done, err := attempt()
		if _, isFinal := errors.AsType[final](err); done || isFinal || redis.IsPermissionError(err) || err != nil && time.Since(fine) > patience {
			return err
		} else if err == nil {
			fine = time.Now()
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pollInterval):
		}
	}
}

func idle(shard *report.Shard) bool {
	return shard.Error == "" && shard.Move == nil && shard.Strays == 0
}

func silent(shard *report.Shard) error {
	if shard.Error == "" {
		return nil
	}
	return fmt.Errorf("shard %.8s does not answer: %s. If it is lost for good, see \"bloomd cluster reclaim --lost\"", shard.ID, shard.Error)
}

// Survey waits until all shards answer and no move is under way, and returns them with their loads.
// It tells waiting once of each thing that it waits for. If that is nil, it fails in place of a wait.
func (c *Cluster) Survey(ctx context.Context, waiting func(what string)) (shards []report.Shard, err error) {
	resting, told, unowned := false, map[string]bool{}, 0
	err = poll(ctx, func() (bool, error) {
		var err error
		measured := resting // that looks at every key
		if shards, err = c.Report(ctx, measured); err != nil {
			return false, err
		}
		resting = true
		for i := range shards {
			shard, what := &shards[i], ""
			if shard.Outdated {
				return false, final{fmt.Errorf("shard %.8s: %s", shard.ID, shard.Refusal)}
			} else if shard.Error != "" {
				what = fmt.Sprintf("shard %.8s, which does not answer", shard.ID)
			} else if shard.Move != nil {
				what = "a move that is under way"
			}
			if err, resting = cmp.Or(err, silent(shard)), resting && idle(shard); what != "" && !told[what] {
				if waiting == nil {
					return false, final{cmp.Or(err, errors.New("a move is under way, so there is no plan yet"))}
				}
				told[what] = true
				waiting(what)
			}
		}
		// The shards answer at different moments, and a node that has just started may have an old map. So a few reports prove nothing.
		if err == nil && !Assess(shards).Unowned().Empty() {
			if unowned++; unowned > unownedReports {
				return false, final{ErrUnowned}
			}
			return false, ErrUnowned
		}
		unowned = 0
		return measured && resting, err
	})
	return shards, err
}
