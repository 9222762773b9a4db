package torture

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// backupInterval keeps backups, each of which is three processes, from taking all of the processor.
const backupInterval = 6 * time.Second

// tool runs a subcommand of bloomd.
func (r *run) tool(h *history, args ...string) error {
	program, err := harness.Binary()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.failure, 2*harness.Patience)
	defer cancel()
	h.add("running bloomd %s", strings.Join(args, " "))
	output, err := exec.CommandContext(ctx, program, args...).CombinedOutput()
	h.add("it ended with %v: %s", err, output)
	if strings.Contains(string(output), "goroutine ") || ctx.Err() != nil {
		r.fail(h, "bloomd %s crashed or hung:\n%s", args[0], output)
	}
	if err != nil {
		return fmt.Errorf("bloomd %s: %w: %s", args[0], err, output)
	}
	return nil
}

func url(addr string) string { return "redis://" + addr + "?read_timeout=5s" }

func (r *run) backupFile() string { return filepath.Join(r.dir, "all.backup") }

// emptySpare returns a client of a server that no fault reaches, once it has run FLUSHALL or FLUSHDB.
func (a actor) emptySpare(addr string, db int, flush string) *client {
	c := a.newClient().at(addr)
	c.db, c.timeout = db, harness.Patience
	if _, err := c.call(flush); err != nil {
		a.failf("on a spare server, %v", err)
	}
	return c
}

// backUp copies everything while the others write, and restores it elsewhere. A fault may make it fail, but not succeed with less.
func (o *owner) backUp() {
	r := o.run
	if len(o.model.uncertain) > 0 || !r.backupMu.TryLock() {
		return
	}
	defer r.backupMu.Unlock()
	if time.Since(r.lastBackup) < backupInterval {
		return
	}
	defer func() { r.lastBackup = time.Now() }()
	began, samples := now(), map[*ledger][]string{}
	for _, l := range r.ledgers {
		samples[l] = l.sample(o.random, 300)
	}
	if r.tool(o.history, "copy", url(pick(o.random, r.addresses())), r.backupFile(), "--replace") != nil {
		return
	}
	spare := o.emptySpare(r.forBackups, 0, "FLUSHALL")
	defer spare.close()
	err := r.tool(o.history, "copy", r.backupFile(), "redis://"+r.forBackups)
	for l, items := range samples {
		if err == nil {
			err = o.holds(inServer("a restored backup", spare), l, items)
		}
	}
	if err == nil {
		err = o.compareWith(spare, began)
	}
	if err != nil {
		o.failf("in a restored backup, %v", err)
	}
	r.tally.add(spareRestores)
	l := pick(o.random, r.ledgers[1:]) // a restore that fails may leave its key for ten minutes, so not the large one
	o.restore(l, samples[l])
}

// restore puts a ledger from the backup back on the tortured servers, under another name. It too may fail, but not succeed with less.
func (o *owner) restore(l *ledger, items []string) {
	r, key := o.run, o.scratchName()
	into := url(fmt.Sprint(pick(o.random, r.addresses()), "/", o.db))
	if r.tool(o.history, "copy", r.backupFile(), into, "--database", "0", "--key", l.key, "--as", key) != nil {
		return
	}
	server := inServer("a restored ledger", o.client)
	restored := source{server.name, func(_ string, items []string) ([]bool, error) { return server.lookUp(key, items) }}
	if o.holds(restored, l, items) == nil {
		r.tally.add(liveRestores)
	}
}

// compareWith audits a copy of the owner's keys that was begun at some time.
func (o *owner) compareWith(c *client, began int64) error {
	q := transaction(append([]op{selectDB(o.db)}, o.names.audit(o.db)...)...)
	result, answers, err := q.judge(c.send(q.commands...))
	if err != nil || result != ran {
		return fmt.Errorf("an audit is among the %s: %w", result, err)
	}
	_, err = o.model.after(q.ops, answers, moment{span: span{began, now()}, atomic: true})
	return err
}
