package snapshot

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/bloomd-io/bloomd/persist/internal/disk"
)

// An exported snapshot is its files, each of which has checksums of its own:
//
//	| manifest's size, 4 bytes big-endian | manifest | tables by ascending number ... |

const maxManifestSize = 256 << 20

// An Export reads one snapshot, whatever becomes of the store meanwhile. It must be closed.
type Export struct {
	Meta []byte
	Size int64 // of the stream

	store    *Store
	manifest *manifest // nil once closed
	left     []uint64  // tables not yet opened
	part     io.ReadCloser
}

// Export returns the last snapshot as a stream for [Store.Import].
func (s *Store) Export() (*Export, error) {
	s.pinMu.Lock()
	defer s.pinMu.Unlock()
	m := s.current.Load()
	head, err := m.head()
	if err != nil {
		return nil, err
	}
	s.pinned[m]++
	return &Export{
		Meta:     m.Meta,
		Size:     int64(len(head)) + m.bytes(),
		store:    s,
		manifest: m,
		left:     slices.Sorted(maps.Keys(m.Tables)),
		part:     io.NopCloser(bytes.NewReader(head)),
	}, nil
}

func (m *manifest) head() ([]byte, error) {
	encoded, err := m.encode()
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(encoded))), encoded...), err
}

// Empty returns the export of a snapshot that holds nothing.
func Empty() io.Reader {
	head, _ := new(manifest).head() // of zeros alone
	return bytes.NewReader(head)
}

func (e *Export) Read(data []byte) (int, error) {
	for {
		n, err := e.part.Read(data)
		switch {
		case !errors.Is(err, io.EOF) || len(e.left) == 0:
			return n, err
		case n > 0:
			return n, nil
		}
		next, err := e.store.FS.Open(e.store.path(e.manifest.tableName(e.left[0])))
		if err != nil {
			return 0, fmt.Errorf("exporting the snapshot: %w", err)
		}
		e.part.Close()
		e.part, e.left = next, e.left[1:]
	}
}

// Close lets the store remove the snapshot's tables once it has no more use for them.
func (e *Export) Close() error {
	if e.manifest == nil {
		return nil
	}
	e.store.pinMu.Lock()
	defer e.store.pinMu.Unlock()
	if e.store.pinned[e.manifest]--; e.store.pinned[e.manifest] == 0 {
		delete(e.store.pinned, e.manifest)
	}
	e.manifest, e.left = nil, nil
	return e.part.Close()
}

// Import replaces the snapshot with an exported one, or changes nothing. It asks for the label once all has arrived.
// If the disk is full after that, it tries again for as long as awaitRoom returns true.
func (s *Store) Import(stream io.Reader, label func() (Label, error), awaitRoom func() bool) error {
	j := s.begin(context.Background(), disk.NewPacer(nil))
	defer j.end()
	j.tidy()
	next, err := readManifest(stream)
	if err != nil {
		return fmt.Errorf("reading the manifest: %w", err)
	}
	if free := disk.Available(j.FS, j.Dir); next.bytes() > free {
		return fmt.Errorf("it takes %d bytes, and %d are free: %w", next.bytes(), free, syscall.ENOSPC)
	}
	next.Generation = j.current.Load().Generation + 1
	for _, m := range j.uncertain {
		next.Generation = max(next.Generation, m.Generation+1)
	}
	for _, number := range slices.Sorted(maps.Keys(next.Tables)) {
		err := disk.Write(j.FS, j.path(next.tableName(number)), func(file vfs.File) error {
			table := j.writeTable(file)
			if _, err := io.CopyN(table, stream, next.Tables[number]); err != nil {
				return err
			}
			return table.pieces.Flush()
		})
		if err != nil {
			return fmt.Errorf("receiving table %d: %w", number, err)
		}
	}
	if err := j.verify(next); err != nil {
		return err
	}
	if next.Label, err = j.keepingRoomFor(next, label); err != nil {
		return err
	}
	for err = j.commit(next); err != nil; err = j.commit(next) {
		if !disk.IsFull(err) || errors.Is(err, disk.ErrUncertain) || !awaitRoom() {
			return err
		}
	}
	j.orphans = nil
	return nil
}

// keepingRoomFor calls label while a placeholder holds the room for a manifest. A snapshot that would leave
// no such room is thus refused in time, and a journal segment that label makes cannot take it.
func (j job) keepingRoomFor(next *manifest, label func() (Label, error)) (Label, error) {
	if len(next.Tables) == 0 { // an empty snapshot is the way out of a full disk
		return label()
	}
	const margin = 32 << 10 // for another label
	encoded, err := next.encode()
	placeholder := j.path("ROOM" + disk.TemporarySuffix)
	if err == nil {
		err = disk.Write(j.FS, placeholder, disk.Bytes(make([]byte, len(encoded)+margin)))
	}
	if err != nil {
		return Label{}, err
	}
	defer func() { _ = j.FS.Remove(placeholder) }() // or tidy does
	return label()
}

func readManifest(stream io.Reader) (*manifest, error) {
	var size uint32
	if err := binary.Read(stream, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(stream, int64(min(size, maxManifestSize))))
	if err != nil {
		return nil, err
	}
	return decodeManifest(data)
}

// verify reads every key and value, which checks their checksums.
func (j job) verify(m *manifest) error {
	if m.Pebble == nil {
		return nil
	}
	err := j.read(m, func(db *database) error {
		return db.scan(nil, nil, 0, func(_, _ []byte) error { return nil })
	})
	if damage := (*disk.DamageError)(nil); errors.As(err, &damage) {
		return fmt.Errorf("table %s arrived damaged: %w", j.FS.PathBase(damage.Path), damage.Cause)
	}
	return err
}
