package torture

import (
	"fmt"
	"strconv"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// From docs/durability.md: what a directory takes beside its filters, at most and at rest.
const diskAllowance, diskAllowanceAtRest = 500e6, 17e6

// figure returns a number from INFO.
func (r *run) figure(node *harness.Node, field string) (value int64) {
	r.eventually("INFO", func() error {
		info, err := node.Info()
		if err == nil {
			value, err = strconv.ParseInt(info[field], 10, 64)
		}
		return err
	})
	return value
}

// checkResources is for a node that is running, if only just or paused.
func (r *run) checkResources(node *harness.Node) {
	if peak := node.PeakMemory(); peak > memoryLimit && !harness.Race() {
		r.failf("the node on port %d has had %d bytes of memory, and its limit is %d", node.Port, peak, memoryLimit)
	} else {
		r.mostMemory = max(r.mostMemory, peak)
	}
	size := node.DirSize()
	if r.mostDisk = max(r.mostDisk, size); size > 3*maxMemory+diskAllowance {
		r.failf("the directory of the node on port %d takes %d bytes", node.Port, size)
	}
}

// checkDisksAtRest allows the snapshot as much garbage as it has bitmaps, which is when it is compacted.
func (r *run) checkDisksAtRest() {
	for _, node := range r.nodes() {
		r.eventually("shrinking a directory", func() error {
			_, err := r.on(node, "SAVE")
			if size, memory := node.DirSize(), r.figure(node, "used_memory"); err == nil && size > 2*memory+diskAllowanceAtRest+1e6 {
				err = fmt.Errorf("that of the node on port %d takes %d bytes, for filters of %d", node.Port, size, memory)
			}
			return err
		})
	}
}
