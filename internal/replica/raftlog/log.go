package raftlog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"sync/atomic"

	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"
	berrors "go.etcd.io/bbolt/errors"

	"github.com/bloomd-io/bloomd/internal/wire"
)

// Log is a [raft.LogStore]. Each entry is a bucket named by its index (u64,
// big-endian) with one value: term, type and length as varints, data, checksum.
//
// raft-boltdb keeps entries as neighbouring values, which bbolt writes again
// with each new one. With entries of many kilobytes that trebles the writing.
type Log struct {
	db             *bbolt.DB
	path           string
	written, syncs atomic.Uint64
}

var entryKey = []byte("e")

func nameOf(index uint64) []byte { return binary.BigEndian.AppendUint64(nil, index) }

// FirstIndex returns the index of the oldest entry, or 0.
func (l *Log) FirstIndex() (uint64, error) { return l.end((*bbolt.Cursor).First) }

// LastIndex returns the index of the newest entry, or 0.
func (l *Log) LastIndex() (uint64, error) { return l.end((*bbolt.Cursor).Last) }

func (l *Log) end(move func(*bbolt.Cursor) (key, value []byte)) (index uint64, err error) {
	err = l.db.View(func(tx *bbolt.Tx) error {
		if name, _ := move(tx.Bucket(root).Cursor()); name != nil {
			index = binary.BigEndian.Uint64(name)
		}
		return nil
	})
	return index, err
}

// GetLog reads and checks an entry.
func (l *Log) GetLog(index uint64, entry *raft.Log) error {
	return l.db.View(func(tx *bbolt.Tx) error {
		name := nameOf(index)
		bucket := tx.Bucket(root).Bucket(name)
		if bucket == nil {
			return raft.ErrLogNotFound
		}
		value, err := unseal(name, bucket.Get(entryKey))
		if err != nil {
			return err
		}
		r := wire.NewReader(value)
		*entry = raft.Log{Index: index, Term: r.Uint(), Type: raft.LogType(r.UintTo(math.MaxUint8)), Data: r.Bytes(r.Uint())}
		return r.End()
	})
}

// StoreLog makes an entry durable.
func (l *Log) StoreLog(entry *raft.Log) error { return l.StoreLogs([]*raft.Log{entry}) }

// StoreLogs makes all of the entries durable, or none. Their Extensions and AppendedAt are not kept.
func (l *Log) StoreLogs(entries []*raft.Log) error {
	l.syncs.Add(1)
	return l.db.Update(func(tx *bbolt.Tx) error {
		all := tx.Bucket(root)
		all.FillPercent = 1 // entries come in order
		for _, entry := range entries {
			name := nameOf(entry.Index)
			bucket, err := all.CreateBucketIfNotExists(name)
			if err != nil {
				return err
			}
			value := make([]byte, 0, 3*binary.MaxVarintLen64+len(entry.Data)+sumSize)
			value = append(wire.AppendUints(value, entry.Term, uint64(entry.Type), uint64(len(entry.Data))), entry.Data...)
			if err := bucket.Put(entryKey, seal(name, value)); err != nil {
				return err
			}
			l.written.Add(uint64(len(entry.Data)))
		}
		return nil
	})
}

// compactionStep is how many old entries one transaction removes. New entries wait for it.
const compactionStep = 1024

// DeleteRange removes the entries from first to last, both included.
func (l *Log) DeleteRange(first, last uint64) error {
	newest, err := l.LastIndex()
	for step := uint64(compactionStep); err == nil && first <= last; first += step {
		if last >= newest { // in steps, a crash could leave a gap
			step = last - first + 1
		}
		err = l.db.Update(func(tx *bbolt.Tx) error {
			for index := first; index <= min(first+step-1, last); index++ {
				if err := tx.Bucket(root).DeleteBucket(nameOf(index)); err != nil && !errors.Is(err, berrors.ErrBucketNotFound) {
					return err
				}
			}
			return nil
		})
	}
	return err
}

// IsMonotonic makes Raft empty the log when it installs a snapshot, and so leave no gap.
func (l *Log) IsMonotonic() bool { return true }

// Usage returns the size of the file, and the bytes of entries and the transactions written since it was opened.
func (l *Log) Usage() (size int64, written, syncs uint64) {
	if info, err := os.Stat(l.path); err == nil {
		size = info.Size()
	}
	return size, l.written.Load(), l.syncs.Load()
}

// Close closes the file.
func (l *Log) Close() error { return l.db.Close() }

func (l *Log) check() error {
	first, firstErr := l.FirstIndex()
	last, lastErr := l.LastIndex()
	if err := errors.Join(firstErr, lastErr); err != nil || first == 0 && last == 0 {
		return err
	}
	if first == 0 || first > last {
		return errors.New("its entries are out of order")
	}
	for index := first; index <= last; index++ {
		if err := l.GetLog(index, new(raft.Log)); err != nil {
			return fmt.Errorf("entry %d: %w", index, err)
		}
	}
	return nil
}
