package keyspace

import (
	"bytes"
	"errors"
	"math"
	"sync"

	"github.com/bloomd-io/bloomd/internal/cluster/slot"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/wire"
)

// An Export is a stream of changes that gives another keyspace the filters of some slots, and keeps them current.
//
// It introduces each filter with its exact description. From then on every effect on that filter joins the
// stream, and its bits are copied in between. The copy may include later bits, which the effects set anyway.
// A change is an effect's code, the filter's number in the stream, and the length and bytes of the effect's
// fields, as in records.go. A block is whole changes.
type Export struct {
	k     *Keyspace
	slots slot.Set
	step  int

	// These belong to the caller of Take.
	nextSlot int
	pending  []*entry // not yet introduced, of the slot before nextSlot

	mu       sync.Mutex // guards the rest. It is taken after entry.mu
	ended    bool
	numbers  map[*entry]uint64
	count    uint64
	copying  []cursor
	uncopied int64 // bytes of bitmap
	// These are the bytes of bitmap of the filters that were there at the start, and of those created since.
	existingBytes, createdBytes int64
	blocks                      [][]byte
	backlog                     int // bytes in blocks
	limit                       int // of backlog, past which writers are held
}

// A cursor is how far a layer has been copied.
type cursor struct {
	entry                       *entry
	number, layer, offset, size uint64
}

const (
	// ExportStep is the usual number of bytes that one Take copies. It returns up to twice as many.
	ExportStep = 1 << 20
	// maxBacklog is how many steps an export may fall behind before writers wait for it. It may also
	// fall behind by 1/maxBacklog of its bitmaps, since the target is slow while it faults them in.
	maxBacklog = 16
	// blocksPerStep keeps the time short for which an import holds the locks.
	blocksPerStep = 4
	// An export fails once createdBytes exceeds createdFactor × existingBytes + createdAllowance.
	createdFactor, createdAllowance = 4, 1 << 30
)

// ErrOutrun ends an export that would never catch up.
var ErrOutrun = errors.New("large filters are made in these slots faster than they can be copied")

var errExportEnded = errors.New("the export has ended")

// Export begins an export, in place of any other. The keyspace must be clustered, and record its changes.
func (k *Keyspace) Export(slots *slot.Set, step int) *Export {
	x := &Export{k: k, slots: *slots, step: step, nextSlot: slots.Next(0), numbers: map[*entry]uint64{}, limit: maxBacklog * step}
	k.lockAll()
	defer k.unlockAll()
	k.shard.export.end()
	k.shard.export = x
	for n := range k.mirrored.feeds {
		x.mirrored(n)
	}
	return x
}

// Close ends the export, if there is one.
func (x *Export) Close() {
	if x != nil {
		x.k.lockAll()
		defer x.k.unlockAll()
		x.end()
	}
}

// end needs writers held exclusively.
func (x *Export) end() {
	if x == nil || x.k.shard.export != x {
		return
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.k.shard.export, x.ended, x.numbers, x.copying, x.blocks = nil, true, nil, nil, nil
	x.k.shard.backlogged.Store(nil)
	x.k.shard.backlog.Store(0)
	x.k.shard.changed.Fire()
}

// The keyspace calls the next six functions for each change, with writers held. x is nil unless slots are moving away.

func (x *Export) bound(e *entry) {
	if x != nil && e.db != stagingDB && x.slots.Has(slot.Of(e.key)) {
		x.introduce(e, &x.createdBytes)
	}
}

func (x *Export) renamed(e *entry) {
	if x != nil && !x.putChange(e, effectRename, wire.AppendText(nil, e.key)) {
		x.bound(e) // it may be a merge's result
	}
}

func (x *Export) destroyed(e *entry) {
	if x != nil {
		x.putChange(e, effectDelete, nil)
	}
}

func (x *Export) changed(e *entry, code byte, field uint64) {
	if x != nil {
		x.putChange(e, code, wire.AppendUints(nil, field))
	}
}

// altered takes an effectAlter.
func (x *Export) altered(e *entry, effect []byte) {
	if x != nil && x.slots.Has(slot.Of(e.key)) {
		x.putChange(e, effectAlter, stackEffects(effect))
	}
}

// mirrored tells the target of a name whose leases it will have to wait out.
func (x *Export) mirrored(n name) {
	if x != nil && x.slots.Has(slot.Of(n.key)) {
		x.mu.Lock()
		defer x.mu.Unlock()
		x.put(effectMirrored, 0, n.append(nil))
	}
}

// putChange adds a change to the stream, if its filter has been introduced.
func (x *Export) putChange(e *entry, code byte, fields []byte) (introduced bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	number, introduced := x.numbers[e]
	if introduced {
		if x.put(code, number, fields); code == effectDelete {
			delete(x.numbers, e)
		}
	}
	return introduced
}

// put needs mu held.
func (x *Export) put(code byte, number uint64, fields []byte) {
	last, size := len(x.blocks)-1, len(fields)+effectBytes
	if last < 0 || len(x.blocks[last])+size > cap(x.blocks[last]) {
		x.blocks, last = append(x.blocks, make([]byte, 0, max(size, x.step/blocksPerStep))), last+1
	}
	block := append(wire.AppendUints(append(x.blocks[last], code), number, uint64(len(fields))), fields...)
	x.backlog, x.blocks[last] = x.backlog+len(block)-len(x.blocks[last]), block
	if x.k.shard.backlog.Store(int64(x.backlog)); x.backlog > x.limit {
		x.k.shard.backlogged.Store(&x.slots)
	}
}

// introduce puts a filter's description into the stream, with its bits if they fit in one chunk.
// The filter must not change meanwhile. It returns the work done, in bytes.
func (x *Export) introduce(e *entry, total *int64) (work int) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if _, introduced := x.numbers[e]; introduced || x.ended {
		return 0
	}
	buffer := chunkBuffers.Get().(*chunkBuffer)
	defer chunkBuffers.Put(buffer)
	x.count++
	x.numbers[e] = x.count
	state := e.appendState(buffer.effects[:0])
	x.put(effectCreate, x.count, state)
	work = len(state)
	for _, level := range e.stack.AppendLevels(buffer.levels[:0]) {
		c := cursor{entry: e, number: x.count, layer: level.Number(), size: level.Shape().Bytes}
		if work+int(min(c.size, ChunkSize+1)) <= ChunkSize {
			work += x.copyChunk(&c, level, buffer)
		} else {
			x.copying, x.uncopied, *total = append(x.copying, c), x.uncopied+int64(c.size), *total+int64(c.size)
		}
	}
	clear(buffer.levels[:])
	return work
}

type chunkBuffer struct {
	bits    [ChunkSize]byte
	effects [ChunkSize + 2*effectBytes]byte
	levels  [8]*stack.Level
}

var (
	chunkBuffers = sync.Pool{New: func() any { return new(chunkBuffer) }}
	zeroChunk    [ChunkSize]byte
)

// copyChunk advances a cursor, and returns the work done. It needs mu held, and the filter must not change meanwhile.
func (x *Export) copyChunk(c *cursor, level *stack.Level, buffer *chunkBuffer) (work int) {
	offset, bits := c.offset, buffer.bits[:level.Read(buffer.bits[:], c.offset)]
	if c.offset += uint64(len(bits)); bytes.Equal(bits, zeroChunk[:len(bits)]) {
		return len(bits) / 32
	}
	x.put(effectAlter, c.number, level.AppendBits(buffer.effects[:0], offset, bits))
	return len(bits)
}

// advance does a little of the copying, and returns how much: -1 if there is none left.
func (x *Export) advance() (work int) {
	x.k.index.RLock()
	defer x.k.index.RUnlock()
	x.mu.Lock()
	var e *entry
	if len(x.copying) > 0 {
		e = x.copying[0].entry
	}
	x.mu.Unlock()
	switch {
	case e != nil:
		return x.copyNext(e)
	case len(x.pending) > 0:
		if e, x.pending = x.pending[0], x.pending[1:]; !e.dead {
			e.mu.Lock()
			defer e.mu.Unlock()
			return x.introduce(e, &x.existingBytes)
		}
	case x.nextSlot < slot.Count:
		x.pending, x.nextSlot = x.k.appendSlot(nil, x.nextSlot, math.MaxInt), x.slots.Next(x.nextSlot+1)
	default:
		return -1
	}
	return 0
}

// copyNext advances the first cursor, which is in e.
func (x *Export) copyNext(e *entry) (work int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.ended {
		return -1
	}
	c := &x.copying[0]
	before := c.offset
	if level := e.stack.Level(c.layer); level != nil && x.numbers[e] == c.number {
		buffer := chunkBuffers.Get().(*chunkBuffer)
		defer chunkBuffers.Put(buffer)
		work = x.copyChunk(c, level, buffer)
	} else {
		c.offset = c.size // the filter has been deleted, or the layer retired
	}
	if x.uncopied -= int64(c.offset - before); c.offset == c.size {
		x.copying[0], x.copying = cursor{}, x.copying[1:]
	}
	return work
}

// A Portion is the next part of an export's stream.
type Portion struct {
	Blocks [][]byte
	// Last says that the stream has all changes so far, and Clock is the time of windows after them.
	Last  bool
	Clock int64
	// Reused comes with Last, and has the names whose dumps may be of an earlier filter: see reused.go.
	Reused []byte
}

// Take returns the next portion. Only one goroutine may call it.
func (x *Export) Take() (p Portion, err error) {
	work, done := 0, 0
	for ; done < x.step && work >= 0; done += work {
		work = x.advance()
	}
	if work < 0 {
		x.k.writers.RLock()
		p.Reused = x.k.dumps.encodeReused()
		x.k.writers.RUnlock()
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.ended {
		return p, errExportEnded
	} else if x.createdBytes > createdFactor*x.existingBytes+createdAllowance {
		return p, ErrOutrun
	}
	for taken := 0; taken < x.step+max(done, x.step) && len(x.blocks) > 0; {
		block := x.blocks[0]
		x.blocks[0], x.blocks = nil, x.blocks[1:]
		p.Blocks, taken, x.backlog = append(p.Blocks, block), taken+len(block), x.backlog-len(block)
	}
	// Once the bits are copied, writers may add one step for each two that are sent, so the backlog always shrinks.
	if x.nearlyCopied() {
		x.limit = min(x.limit, x.backlog+x.step)
	} else {
		x.limit = max(maxBacklog*x.step, int(x.existingBytes/maxBacklog))
	}
	if x.k.shard.backlog.Store(int64(x.backlog)); x.backlog <= x.limit && x.k.shard.backlogged.Swap(nil) != nil {
		if x.nearlyCopied() { // each writer that was held gets a turn, which may take it past the limit again
			x.limit = max(x.limit-x.step/4, x.step)
		}
		x.k.shard.openings.Add(1)
		x.k.shard.changed.Fire()
	}
	p.Last, p.Clock = work < 0 && len(x.copying) == 0 && x.backlog == 0, x.k.clock.now()
	return p, nil
}

func (x *Export) nearlyCopied() bool {
	return x.nextSlot == slot.Count && len(x.pending) == 0 && x.uncopied <= int64(x.step)
}

// NearlyDone reports whether so little is left that writers can wait for it. Only the caller of Take may ask.
func (x *Export) NearlyDone() bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return !x.ended && x.nearlyCopied() && x.limit <= 2*x.step
}

// Backlogged reports whether writers are waiting for the export.
func (x *Export) Backlogged() bool { return x != nil && x.k.shard.backlogged.Load() == &x.slots }
