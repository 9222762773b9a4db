package torture

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/mirror"
)

// newMirrorClient returns a go-redis client whose connections a fault can stall. That of a group is as behind a load balancer.
func (r *run) newMirrorClient(user string, db int) (client redis.UniversalClient) {
	dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
		if r.cluster == nil {
			addresses := r.addresses()
			addr = addresses[rand.IntN(len(addresses))]
		}
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return mirrorConn{conn, r}, nil
	}
	if r.cluster == nil {
		client = redis.NewClient(&redis.Options{Dialer: dial, Username: user, Password: user, DB: db, PoolSize: 16, ReadTimeout: time.Second})
	} else {
		client = redis.NewClusterClient(&redis.ClusterOptions{Addrs: r.addresses(), Dialer: dial, Username: user, Password: user, PoolSize: 16, ReadTimeout: time.Second})
	}
	return client
}

// A mirrorConn notes what mirrors send, and holds back what they receive during a fault.
type mirrorConn struct {
	net.Conn
	run *run
}

func (c mirrorConn) Write(data []byte) (int, error) {
	c.run.sent.addEncoded(data)
	return c.Conn.Write(data)
}

func (c mirrorConn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	for c.run.mirrorsStalled.Load() {
		time.Sleep(10 * time.Millisecond)
	}
	return n, err
}

// A keyMirror mirrors one of an owner's keys.
type keyMirror struct {
	*mirror.Mirror
	client redis.UniversalClient
	key    int
}

func (o *owner) moveMirror() {
	if o.run.cluster != nil && o.db != 0 || o.mirror != nil && o.intN(3) > 0 { // go-redis has only database 0 in a cluster
		return
	}
	o.closeMirror()
	key, client := o.key(), o.run.newMirrorClient(o.user, o.db)
	m, err := mirror.Options{}.Start(client, o.of(key))
	if err != nil {
		o.failf("%v", err)
		return
	}
	o.mirror = &keyMirror{m, client, key}
	o.history.add("mirroring %s", o.of(key))
}

func (o *owner) closeMirror() {
	if o.mirror != nil {
		o.mirror.Close()
		o.mirror.client.Close()
		o.mirror = nil
	}
}

// checkMirror wants all acknowledged items in the copy. An uncertain write may be seen on the server before it has reached the mirror.
func (o *owner) checkMirror() {
	if o.mirror == nil || len(o.model.uncertain) > 0 {
		return
	}
	began := now()
	view, leased := o.mirror.View()
	if !leased {
		return
	}
	var found [itemCount]bool
	for item := range found {
		found[item] = view.ContainsString(number(item))
	}
	for _, item := range o.mustHold(o.mirror.key, span{began, now()}) {
		if !found[item] {
			o.failf("the mirror of %s denies the item %d. It has %+v, and the model:\n%s", o.of(o.mirror.key), item, o.mirror.Stats(), describeStates(o.model.states))
		}
	}
	o.run.tally.add(ownerMirrorChecks)
}

// inMirror looks items up in a mirror's copy.
func inMirror(m *mirror.Mirror) source {
	return source{"the mirror", func(_ string, items []string) (found []bool, err error) {
		view, leased := m.View()
		if !leased {
			return nil, fmt.Errorf("the mirror has no lease: %+v", m.Stats())
		}
		for _, item := range items {
			found = append(found, view.ContainsString(item))
		}
		return found, nil
	}}
}
