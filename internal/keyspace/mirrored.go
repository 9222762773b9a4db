package keyspace

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bloomd-io/bloomd/internal/cluster/slot"
	"github.com/bloomd-io/bloomd/internal/lease"
	"github.com/bloomd-io/bloomd/internal/wire"
)

const (
	// maxMirroredBytes bounds the names that have mirrors, which every snapshot's header lists. Each counts nameBytes more.
	maxMirroredBytes, nameBytes = 512 << 10, 8
	// maxFeedBytes bounds what all feeds take, as does their account. A mirror counts mirrorBytes.
	maxFeedBytes, mirrorBytes = 128 << 20, 256
	// mirrorSweeps is how many times SweepMirrors runs within Terms.Idle.
	mirrorSweeps = 10
	// mirroredTag begins the list of names in a snapshot's header. It is negative, so it cannot be read as a default error rate.
	mirroredTag = -1
)

// mirrored lists the names that may have mirrors. The list is stored, since leases outlive a
// server's run, its leadership and its slots. It goes by name, since they outlive a filter too.
type mirrored struct {
	terms  *lease.Terms
	now    func() time.Duration
	lapsed func(db int, key string, client lease.Client)

	feeds map[name]*feed // changes under all locks
	names int            // the bytes of their names; changes under all locks
	swept time.Duration  // when SweepMirrors last ran; only it uses this

	waits, timeouts atomic.Uint64
	waitTime        atomic.Int64

	mu      sync.Mutex // guards the rest. It is taken after feed.mu
	bytes   int64
	account Account // nil if there is none
}

var started = time.Now()

// uptime is the clock of leases. If it stands still during a suspend, writers only wait longer.
func uptime() time.Duration { return time.Since(started) }

func (all *mirrored) init(options Options) {
	all.lapsed = func(int, string, lease.Client) {}
	if all.terms, all.now = cmp.Or(options.Leases, &lease.Standard), options.LeaseClock; all.now == nil {
		all.now = uptime
	}
}

// ChargeMirrorsTo must come before the first mirror.
func (k *Keyspace) ChargeMirrorsTo(account Account) {
	k.mirrored.mu.Lock()
	defer k.mirrored.mu.Unlock()
	k.mirrored.account = account
}

// ReportMirrorsTo sets the callback for a mirror whose lease a write has waited out. It must come before the first mirror.
func (k *Keyspace) ReportMirrorsTo(lapsed func(db int, key string, client lease.Client)) {
	k.mirrored.lapsed = lapsed
}

// charge changes the feeds' memory, unless it is to grow past a limit.
func (all *mirrored) charge(bytes int64) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	total := all.bytes + bytes
	if fits := total <= maxFeedBytes && (all.account == nil || all.account.Resize(total)); !fits && bytes > 0 {
		return false
	}
	all.bytes = total
	return true
}

// feedOf needs index or writers held. It returns nil for an entry without mirrors, at the cost of reading a flag.
func (k *Keyspace) feedOf(e *entry) *feed {
	if !e.mirrored {
		return nil
	}
	return k.mirrored.feeds[name{e.db, e.key}]
}

// setMirrored needs all locks.
func (k *Keyspace) setMirrored(n name, mirrored bool) {
	all := &k.mirrored
	switch f := all.feeds[n]; {
	case mirrored && f == nil:
		if all.feeds == nil {
			all.feeds = map[name]*feed{}
		}
		all.feeds[n] = &feed{all: all, name: n, state: lease.NewFeed(all.terms, all.now())}
		all.names += len(n.key) + nameBytes
		k.shard.export.mirrored(n)
	case !mirrored && f != nil:
		f.discard()
		delete(all.feeds, n)
		all.names -= len(n.key) + nameBytes
	}
	if e := k.databases[n.db].get(n.key); e != nil {
		e.mirrored = mirrored
	}
}

// logMirrored is setMirrored with its effect. It is for use inside Atomically.
func (s *Session) logMirrored(n name, mirrored bool) error {
	claim := Claim{Bytes: 2*effectBytes + int64(len(n.key))}
	defer s.endWrite(exclusive)
	if err := s.beginWrite(exclusive, claim); err != nil {
		return err
	}
	s.recordMirrored(n, mirrored)
	return nil
}

func (s *Session) recordMirrored(n name, mirrored bool) {
	var flag uint64
	if mirrored {
		flag = 1
	}
	if s.record(effectMirrored, flag); s.writer.Recording {
		s.writer.Effects = n.append(s.writer.Effects)
	}
	s.k.setMirrored(n, mirrored)
}

func (n name) append(buffer []byte) []byte {
	return wire.AppendText(wire.AppendUints(buffer, uint64(n.db)), n.key)
}

func readName(r *wire.Reader) name { return name{uint8(r.UintTo(Databases - 1)), r.Text()} }

func (k *Keyspace) readMirrored(r *wire.Reader, mirrored bool) {
	if n := readName(r); r.Err() == nil {
		k.setMirrored(n, mirrored)
	}
}

// appendMirrored appends the names' part of a snapshot's header, if there are any: mirroredTag as a float, their number, and each.
func (k *Keyspace) appendMirrored(header []byte) []byte {
	if len(k.mirrored.feeds) > 0 {
		header = wire.AppendUints(wire.AppendFloat(header, mirroredTag), uint64(len(k.mirrored.feeds)))
		for n := range k.mirrored.feeds {
			header = n.append(header)
		}
	}
	return header
}

func (k *Keyspace) restoreMirrored(r *wire.Reader) {
	if ahead := *r; ahead.Float() == mirroredTag {
		*r = ahead
		for n := r.Uint(); n > 0 && r.Err() == nil; n-- {
			k.readMirrored(r, true)
		}
	}
}

// endMirrors is for an entry that is about to lose its name. It needs all locks.
func (k *Keyspace) endMirrors(e *entry) {
	if f := k.feedOf(e); f != nil {
		f.update((*lease.Feed).End)
		k.actor.awaitLater(f, 0)
	}
}

// nameTaken is for an entry that has just got its name. Mirrors of that name may still hold the previous filter. It needs all locks.
func (k *Keyspace) nameTaken(e *entry) {
	e.mirrored = len(k.mirrored.feeds) > 0 && k.mirrored.feeds[name{e.db, e.key}] != nil
	k.endMirrors(e)
}

// inheritLeases is for a keyspace that starts, or begins or ceases to lead. It needs writers held exclusively.
func (k *Keyspace) inheritLeases() {
	for _, f := range k.mirrored.feeds {
		f.inherit()
	}
}

// moveLeases is inheritLeases for the names whose slots have come or gone.
func (k *Keyspace) moveLeases(before, after *Slots) {
	for n, f := range k.mirrored.feeds {
		if before.serves(n.key) != after.serves(n.key) {
			f.inherit()
		}
	}
}

func (s *Slots) serves(key string) bool { return s == nil || s.Served.Has(slot.Of(key)) }

// mayArrive reports whether a name may be on its way here, and so has mirrors that this shard cannot see.
func (k *Keyspace) mayArrive(n name) bool {
	slots := k.shard.slots.Load()
	return !slots.serves(n.key) && (k.shard.importing != nil || slots.Arriving.Has(slot.Of(n.key)))
}

// SweepMirrors forgets mirrors that are gone, and names that have long had none. Only one session may call it.
func (s *Session) SweepMirrors() {
	k, now := s.k, s.k.mirrored.now()
	if now-k.mirrored.swept < k.mirrored.terms.Idle/mirrorSweeps {
		return
	}
	k.mirrored.swept = now
	unused := func(n name) (unused bool) {
		if f := k.mirrored.feeds[n]; f != nil {
			f.update(func(state *lease.Feed) { unused = state.Expire(now) })
		}
		return unused && !k.mayArrive(n) && !k.following.Load()
	}
	var names []name
	k.writers.RLock()
	for n := range k.mirrored.feeds {
		if unused(n) {
			names = append(names, n)
		}
	}
	k.writers.RUnlock()
	for _, n := range names {
		s.Atomically(func() {
			if unused(n) {
				_ = s.logMirrored(n, false) // or the next sweep does
			}
		})
	}
}

// MirrorStats are the figures of a keyspace's mirrors.
type MirrorStats struct {
	Keys, Mirrors, Leases int
	Memory                int64
	// Waits counts the batches of writes that waited for mirrors, and Timeouts those of them that waited until a lease was over.
	Waits, Timeouts uint64
	WaitTime        time.Duration // of all of them
}

// stats needs index held.
func (all *mirrored) stats() MirrorStats {
	stats := MirrorStats{Keys: len(all.feeds), Waits: all.waits.Load(), Timeouts: all.timeouts.Load(), WaitTime: time.Duration(all.waitTime.Load())}
	now := all.now()
	for _, f := range all.feeds {
		f.mu.Lock()
		stats.Mirrors, stats.Leases, stats.Memory = stats.Mirrors+f.state.Len(), stats.Leases+f.state.Leases(now), stats.Memory+f.charged
		f.mu.Unlock()
	}
	return stats
}
