package journal

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"

	"github.com/bloomd-io/bloomd/persist/internal/disk"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// Create makes an empty journal, and returns where its replay starts.
func Create(fs vfs.FS, dir string) (Start, error) {
	if err := fs.MkdirAll(dir, 0o700); err != nil {
		return Start{}, err
	}
	if err := disk.Write(fs, Options{FS: fs, Dir: dir}.markerPath(0), disk.Bytes(nil)); err != nil {
		return Start{}, err
	}
	return Start{Segment: 1}, errors.Join(disk.Sync(fs, dir), disk.Sync(fs, fs.PathDir(dir)))
}

// Open passes every record after start to apply, and returns the journal ready
// for more. It needs no free space. A torn end is dropped; for any other loss
// it returns a [disk.DamageError] and changes no file.
func Open(options Options, start Start, apply func(record []byte) error) (*Journal, error) {
	options.FirstSegmentSize = cmp.Or(options.FirstSegmentSize, defaultSegmentSize)
	names, err := options.FS.List(options.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, &disk.DamageError{Path: options.Dir, Cause: disk.ErrMissing}
	} else if err != nil {
		return nil, fmt.Errorf("listing the journal: %w", err)
	}
	marker, ok := findMarker(names)
	if !ok || marker+1 < start.Segment {
		return nil, &disk.DamageError{Path: options.FS.PathJoin(options.Dir, "last-*"), Cause: disk.ErrMissing}
	}
	replay := replay{Options: options, apply: apply, position: start.Position}
	if err := replay.run(start.Segment, marker); err != nil {
		return nil, err
	}

	j := &Journal{Options: options, pending: make([]byte, headerSize), stop: make(chan struct{})}
	j.tail.Store(replay.position)
	j.written.Store(replay.position)
	j.synced.Store(replay.position)
	j.segments, j.marker, j.nextSize = replay.segments, marker, options.FirstSegmentSize
	j.last = start.Segment + uint64(len(j.segments)) - 1
	if err := j.adopt(names); err != nil {
		return nil, fmt.Errorf("reopening the journal: %w", err)
	}
	j.group.turnOver.L, j.group.pacer = &j.group.mu, disk.NewPacer(nil)
	j.background.Go(j.run)
	return j, nil
}

// findMarker takes the highest number, since a crash may leave both names of a rename.
func findMarker(names []string) (last uint64, found bool) {
	for _, name := range names {
		var number uint64
		if _, err := fmt.Sscanf(name, "last-%d", &number); err == nil && name == fmt.Sprintf(markerName, number) {
			last, found = max(last, number), true
		}
	}
	return last, found
}

// adopt makes what was replayed durable, as a killed process may not have, and removes all other files.
// Old segments are never written again, so what lies behind a torn frame stays out of the stream.
func (j *Journal) adopt(names []string) error {
	keep := map[string]bool{j.markerPath(j.last): true, j.markerPath(j.marker): true}
	for _, segment := range j.segments {
		path := j.segmentPath(segment.end.segment)
		file, err := j.FS.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
		if err != nil {
			return err
		}
		if err := errors.Join(file.SyncData(), file.Close()); err != nil {
			return err
		}
		keep[path] = true
		j.diskBytes.Add(segment.size)
	}
	if err := j.moveMarker(j.last); err != nil {
		return err
	}
	for _, name := range names {
		if path := j.FS.PathJoin(j.Dir, name); !keep[path] {
			if err := j.FS.Remove(path); err != nil {
				return err
			}
		}
	}
	return nil
}
