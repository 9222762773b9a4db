package keyspace

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/tidwall/btree"

	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/wire"
)

// A record is one or more effects, each a code and then its fields as varints.
// The codes are stored.
const (
	effectCreate   = iota + 1 // id, the entry's state (see appendState): it replaces any filter of that name
	effectAlter               // id, the effects of package stack up to stack.EndOfEffects
	effectLoaded              // id, progress (see entry.progress)
	effectDelete              // id
	effectRename              // id, key length, key: it replaces any filter of that name
	effectExpire              // id, Unix milliseconds or 0
	effectFlush               // database, or 16 for all
	effectDefaults            // 0, the defaults (see defaults.append)
	effectPlace               // id of a merge's result, database, key length, key: it replaces any filter of that name
	effectClock               // 0, a reading of the clocks (see clockMark.append)
	effectIsolated            // 0: it ends a transaction that would otherwise pass for a plain add
	effectShard               // 0, the shard (see Shard.append)
	effectMirrored            // 1 if a name may have mirrors from now on or 0 if not, database, key length, key
)

// Apply repeats the change in a record, at recovery or on a follower. It decides
// nothing: no clock, default or memory limit has a say.
func (k *Keyspace) Apply(record []byte) error {
	if isPlainAdd(record) {
		if found, err := k.applyPlainAdd(record); found {
			return err
		}
	}
	k.lockAll()
	defer k.unlockAll()
	k.indexByID()
	for r := wire.NewReader(record); r.More(); {
		code, subject := r.Uint(), r.Uint()
		err := k.apply(code, subject, r)
		if r.Err() != nil {
			err = r.Err()
		}
		if err != nil {
			return fmt.Errorf("applying effect %d to filter %d: %w", code, subject, err)
		}
	}
	return nil
}

// isPlainAdd reports whether a record only adds items to one filter, and makes no new layer.
func isPlainAdd(record []byte) bool {
	r := wire.NewReader(record)
	code, _ := r.Uint(), r.Uint()
	return code == effectAlter && stack.SkipAdds(r) && !r.More()
}

// stackEffects returns an effectAlter without its code and id.
func stackEffects(effect []byte) []byte {
	_, idLength := binary.Uvarint(effect[1:])
	return effect[1+idLength:]
}

// applyPlainAdd takes only the locks that the add took on the leader, so lookups go on.
func (k *Keyspace) applyPlainAdd(record []byte) (found bool, err error) {
	k.writers.RLock()
	defer k.writers.RUnlock()
	if k.byID == nil {
		return false, nil
	}
	r := wire.NewReader(record)
	_, id := r.Uint(), r.Uint()
	e, found := k.byID.Get(id)
	if !found {
		return false, nil
	}
	e.mu.Lock()
	err = k.applyAlteration(effectAlter, e, r)
	e.mu.Unlock()
	k.notify(e, nil) // after the unlock: see Session.finish
	if err != nil {
		err = fmt.Errorf("adding to filter %d: %w", id, err)
	}
	return true, err
}

// indexByID makes the index that only Apply needs.
func (k *Keyspace) indexByID() {
	if k.byID != nil {
		return
	}
	k.byID = new(btree.Map[uint64, *entry])
	for i := range k.databases {
		for _, e := range k.databases[i].entries {
			k.byID.Load(e.id, e) // Set, but quicker while the ids ascend
		}
	}
}

func (k *Keyspace) apply(code, subject uint64, r *wire.Reader) error {
	switch code {
	case effectFlush:
		if subject > allDatabases {
			return wire.ErrMalformed
		}
		k.flush(uint8(subject))
		return nil
	case effectIsolated:
		return nil
	case effectShard:
		k.readShard(r)
		return nil
	case effectMirrored:
		k.readMirrored(r, subject != 0)
		return nil
	case effectDefaults:
		return k.defaults.read(r)
	case effectClock:
		k.clock.read(r, k.following.Load())
		return nil
	case effectCreate:
		if _, taken := k.byID.Get(subject); taken {
			return errors.New("the filter exists already")
		}
		e, err := k.readEntry(subject, r)
		if err == nil {
			k.changes.touch(e)
			k.bind(e)
		}
		return err
	}

	e, ok := k.byID.Get(subject)
	if !ok {
		return errors.New("there is no such filter")
	}
	switch code {
	case effectAlter, effectLoaded:
		defer k.notify(e, k.actor)
		return k.applyAlteration(code, e, r)
	case effectDelete:
		k.remove(e)
	case effectRename:
		if key := r.Text(); r.Err() == nil && key != e.key {
			k.rename(e, e.db, key)
		}
	case effectPlace:
		db, key := uint8(r.UintTo(Databases-1)), r.Text()
		if r.Err() != nil || e.db != stagingDB || e.expireAt != 0 {
			return errors.New("the filter is not a merge's result")
		}
		k.rename(e, db, key)
	case effectExpire:
		k.setExpiry(e, r.Time())
	default:
		return errors.New("the effect is unknown")
	}
	return nil
}

func (k *Keyspace) applyAlteration(code uint64, e *entry, r *wire.Reader) (err error) {
	k.changes.touch(e)
	due := e.due()
	if code == effectLoaded {
		e.setProgress(r.Uint())
	} else {
		err = e.stack.Apply(r, &stack.Writer{Exclusive: true, Budget: overdraft{&k.budget}})
	}
	k.timers.move(k.timers.windows, e, due, e.due())
	return err
}

// appendState appends all of an entry but its id and its bits:
//
//	database, key length, key, expiry time, progress, stack.Description
func (e *entry) appendState(buffer []byte) []byte {
	buffer = wire.AppendText(wire.AppendUints(buffer, uint64(e.db)), e.key)
	return e.stack.AppendDescription(wire.AppendUints(buffer, uint64(e.expireAt), e.progress()))
}

// readEntry makes an entry, with every bit clear, from what appendState wrote.
func (k *Keyspace) readEntry(id uint64, r *wire.Reader) (*entry, error) {
	e := &entry{id: id, db: uint8(r.UintTo(stagingDB)), key: r.Text(), expireAt: r.Time()}
	progress := r.Uint()
	description, err := stack.ReadDescription(r, make([]stack.LayerState, 0, 1))
	if err != nil {
		return nil, err
	}
	if err := e.stack.Restore(description, &stack.Writer{Budget: overdraft{&k.budget}}); err != nil {
		return nil, err
	}
	k.budget.Hold(e.overhead())
	e.setProgress(progress)
	return e, nil
}
