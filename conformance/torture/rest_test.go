package torture

import (
	"errors"
	"fmt"
	"slices"
)

// checkAtRest checks everything once the actors have stopped. It then loses all data, and checks everything again in a restored backup.
func (r *run) checkAtRest() {
	r.history.add("the actors have stopped")
	r.awaitRecovery()
	for _, o := range r.owners {
		o.fence()
	}
	r.checkEverything()
	r.checkDisksAtRest()
	r.eventually("a backup", func() error { return r.tool(r.history, "copy", url(r.addresses()[0]), r.backupFile(), "--replace") })

	r.history.add("flushing")
	for _, shard := range r.shards {
		r.retryOn(shard.Nodes[0], "FLUSHALL")
	}
	r.awaitEmpty()
	for _, node := range r.nodes() {
		r.kill(node)
	}
	for _, node := range r.nodes() {
		r.launch(node)
	}
	r.awaitRecovery()
	r.awaitEmpty()
	r.checkDisksAtRest()

	r.eventually("a restore", func() error { return r.tool(r.history, "copy", r.backupFile(), url(r.addresses()[0]), "--replace") })
	r.checkEverything()
	r.retryOn(r.nodes()[0], "ACL", "SAVE") // now, since the nodes share the file
}

// checkEverything looks up all items of the ledgers in each node's own copy and in the mirrors, and audits the owners.
func (r *run) checkEverything() {
	for _, l := range r.ledgers {
		items := slices.Clone(l.old)
		for writer := range l.added {
			for n := range l.added[writer].Load() {
				items = append(items, ledgerItem(writer, n))
			}
		}
		check := func(in source) error { return errors.Join(r.admin.holds(in, l, items), r.admin.keepsRate(in, l)) }
		r.eventually("checking a mirror", func() error { return check(inMirror(l.mirror)) })
		owned := false
		for _, node := range r.nodes() {
			c := r.admin.at(node.Addr())
			r.eventually("checking a ledger", func() error {
				if a := c.do("EXISTS", l.key); a != unknown && a.fails("MOVED") {
					return nil
				}
				owned = true
				return check(inServer(fmt.Sprint("the node on port ", node.Port), c))
			})
			c.close()
		}
		if !owned {
			r.failf("every node redirects %s", l.key)
		}
	}
	for _, o := range r.owners {
		r.eventually("an audit", func() error {
			if !o.audit() {
				return errors.New("it did not run")
			}
			return nil
		})
	}
}

// awaitEmpty finds memory that no key accounts for.
func (r *run) awaitEmpty() {
	for _, node := range r.nodes() {
		r.eventually("emptying a node", func() error {
			if memory := r.figure(node, "used_memory"); memory != 0 {
				return fmt.Errorf("the filters of the node on port %d take %d bytes", node.Port, memory)
			}
			return nil
		})
	}
}
