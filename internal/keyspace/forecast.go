package keyspace

import (
	"math"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/filter/layer"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
)

// A Forecast follows the memory that a transaction's commands will take and free, before any
// of them runs. Bits cannot be unset, nor a deleted filter brought back, so a transaction
// whose new filters do not fit has to be refused beforehand. Growth is not foreseen.
type Forecast struct {
	s       *Session
	db      uint8
	filters map[name]int64 // the memory of those that it has named, or 0 for one that is gone
	flushed [Databases]bool
	// used and peak count from the present, so they may be negative. peak is the most in use when
	// a command takes memory, or noPeak. record is the bitmap that merges put into the record.
	used, peak, record int64
}

const noPeak = math.MinInt64

// HasRoomForDefaults reports whether so many filters with the default parameters, and so
// many bytes of keys, are certain to fit. That saves most transactions their forecast.
func (s *Session) HasRoomForDefaults(filters, keyBytes int) bool {
	const mostPerItem, mostPerFilter = 32, 16 << 10
	each := float64(s.k.Defaults().Capacity*mostPerItem + mostPerFilter)
	return s.k.budget.hasRoom(int64(min(float64(filters)*each+2*float64(keyBytes), math.MaxInt64/2)))
}

// Forecast begins a forecast. It is for use inside Atomically.
func (s *Session) Forecast() *Forecast {
	return &Forecast{s: s, db: s.db, filters: map[name]int64{}, peak: noPeak}
}

// Accept returns ErrMemory unless all that was foreseen fits. If it does, its room is kept from growth and loans.
func (f *Forecast) Accept() (err error) {
	if f.peak != noPeak {
		f.s.growth, err = f.s.k.budget.setAside(f.peak)
	}
	return err
}

// find returns a key's entry, if the transaction has left that alone so far, or else the memory that the key has come to.
func (f *Forecast) find(key []byte) (*entry, int64) {
	if size, named := f.filters[name{f.db, string(key)}]; named || f.flushed[f.db] {
		return nil, size
	}
	if e := f.s.k.databases[f.db].get(layer.Text(key)); e != nil && !f.s.expired(e) {
		return e, 0
	}
	return nil, 0
}

func (f *Forecast) size(key []byte) int64 {
	e, size := f.find(key)
	if e != nil {
		return e.footprint()
	}
	return size
}

func (f *Forecast) set(key []byte, size int64) {
	// A filter that a merge is reading is freed only after that.
	if e, _ := f.find(key); e == nil || !f.s.k.merges.reads(e) {
		f.used -= f.size(key)
	}
	f.used += size
	f.filters[name{f.db, string(key)}] = size
}

// need notes memory that is taken on top of what is in use.
func (f *Forecast) need(bytes int64) { f.peak = max(f.peak, f.used+bytes) }

// Replace foresees a filter of some footprint, made before any that has its key is deleted.
func (f *Forecast) Replace(key []byte, footprint int64) {
	size := keyOverhead(len(key)) + footprint
	f.need(size)
	f.set(key, size)
}

// Create foresees a filter with valid parameters, unless there is one.
func (f *Forecast) Create(key []byte, params stack.Params) {
	if !f.Exists(key) {
		f.Replace(key, params.Footprint())
	}
}

// Exists reports whether a key will have a filter.
func (f *Forecast) Exists(key []byte) bool {
	e, size := f.find(key)
	return e != nil || size != 0
}

// LoadChunk foresees the filter of a dump's header.
func (f *Forecast) LoadChunk(key, chunk []byte) {
	if e, size := f.find(key); size != 0 || e != nil && e.loading.Load() == nil {
		return
	}
	if plan, err := dump.ParseHeader(chunk); err == nil {
		f.Replace(key, plan.Description.Footprint())
	}
}

// Merge foresees a result as large as the largest of its inputs, and its record.
func (f *Forecast) Merge(destination []byte, sources [][]byte) {
	size := f.size(destination)
	for _, key := range sources {
		if !f.Exists(key) {
			return
		}
		size = max(size, f.size(key)+keyOverhead(len(destination))-keyOverhead(len(key)))
	}
	if size > f.size(destination) {
		f.set(destination, size)
		f.need(0)
	}
	if f.s.k.recording {
		f.record += size
		f.need(2 * f.record)
	}
}

// Delete foresees the deletion of a key.
func (f *Forecast) Delete(key []byte) { f.set(key, 0) }

// Rename foresees [Session.Rename].
func (f *Forecast) Rename(from, to []byte, replace bool) {
	if size := f.size(from); size != 0 && (replace || !f.Exists(to)) {
		f.Delete(from)
		f.set(to, size+keyOverhead(len(to))-keyOverhead(len(from)))
	}
}

// Select foresees [Session.Select].
func (f *Forecast) Select(db int) { f.db = uint8(db) }

// Flush foresees [Session.Flush].
func (f *Forecast) Flush(all bool) {
	for db := range uint8(Databases) {
		if f.flushed[db] || !all && db != f.db {
			continue
		}
		for _, e := range f.s.k.databases[db].entries {
			if _, named := f.filters[name{db, e.key}]; !named && !f.s.k.merges.reads(e) {
				f.used -= e.footprint()
			}
		}
		f.flushed[db] = true
	}
	for named, size := range f.filters {
		if all || named.db == f.db {
			f.used -= size
			delete(f.filters, named)
		}
	}
}
