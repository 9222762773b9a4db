package replica

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/hashicorp/raft"
)

// cachedEntries are the newest entries, kept in memory for followers.
const cachedEntries = 32

// entryLog is the log as Raft sees it, with guards for cases that the library gets wrong.
type entryLog struct {
	*raft.LogCache
	m         *machine
	sendEarly func(*reign, *raft.Log) // set before Raft starts
	truncated atomic.Bool             // the end of the log has been removed, and nothing stored since
}

func newEntryLog(store raft.LogStore, m *machine) *entryLog {
	cache, _ := raft.NewLogCache(cachedEntries, store) // fails only for a size of 0
	return &entryLog{LogCache: cache, m: m}
}

// GetLog has a stand-in for the entry at which a received snapshot ends. Raft
// looks there to match a new leader's entries, and would refuse them for ever.
// It is never sent, since that takes the entry before it too.
func (l *entryLog) GetLog(index uint64, log *raft.Log) error {
	err := l.LogCache.GetLog(index, log)
	if !errors.Is(err, raft.ErrLogNotFound) {
		return err
	}
	if stored, _ := l.m.snapshots.label(); stored.Index == index && index != 0 {
		*log = raft.Log{Index: index, Term: stored.Term, Type: raft.LogNoop}
		return nil
	}
	return err
}

func (l *entryLog) DeleteRange(first, last uint64) error {
	stored, err := l.m.snapshots.label()
	if err != nil {
		return err
	}
	l.truncated.CompareAndSwap(false, last > stored.Index)
	if err := l.LogCache.DeleteRange(first, last); err != nil {
		return err
	}
	if first <= stored.Index && stored.Index < last {
		l.m.fail(errors.New("a leader's snapshot has replaced a longer log, which Raft notices only at a start: start this node again"))
	}
	return nil
}

func (l *entryLog) StoreLogs(logs []*raft.Log) error {
	defer l.m.progress.fire()
	if r := l.m.reign.Load(); r.leads() && len(logs) == 1 && logs[0].Term == r.term {
		l.sendEarly(r, logs[0])
	}
	err := l.LogCache.StoreLogs(logs)
	if l.truncated.Swap(false) && err != nil {
		// Until a restart, Raft would believe that it still has the entries that it removed.
		l.m.fail(fmt.Errorf("replacing the end of the group's log: %w", err))
	}
	return err
}
