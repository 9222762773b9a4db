package journal

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/bloomd-io/bloomd/persist/internal/disk"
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
func Open(options Options, start Start, apply Replay) (*Journal, error) {
	options.FirstSegmentSize = cmp.Or(options.FirstSegmentSize, DefaultSegmentSize)
	names, err := disk.RestoreNames(options.FS, options.Dir, func(string) bool { return true })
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

	if options.Replayed != nil {
		if err := options.Replayed(); err != nil {
			return nil, err
		}
	}

	j := &Journal{Options: options, pending: make([]byte, headerSize), spareWanted: make(chan uint64, 1), stop: make(chan struct{})}
	j.tail.Store(replay.position)
	j.written.Store(replay.position)
	j.synced.Store(start.Position)
	j.segments, j.current = replay.segments, max(replay.used-1, 0)
	j.marker, j.last, j.nextSize = marker, marker, options.FirstSegmentSize
	if err := j.adopt(names); err != nil {
		return nil, fmt.Errorf("reopening the journal: %w", err)
	}
	if err := j.rewrite(replay.unsynced); err != nil {
		_ = j.abandonSegments(fmt.Errorf("reopening the journal: %w", err)) // lookups can go on
	} else {
		j.synced.Store(replay.position)
		j.updateMark(replay.position)
		j.publishLimit()
	}
	j.waiters.leaderDone.L, j.waiters.pacer = &j.waiters.mu, disk.NewPacer(nil)
	j.background.Go(j.run)
	j.background.Go(j.makeSpares)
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

// adopt makes the marker durable, and removes all files but it and the segments.
func (j *Journal) adopt(names []string) error {
	if err := disk.RedoName(j.FS, j.markerPath(j.marker)); err != nil {
		return err
	}
	keep := map[string]bool{j.markerPath(j.marker): true}
	for _, segment := range j.segments {
		keep[j.segmentPath(segment.end.segment)] = true
		j.diskBytes.Add(segment.size)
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

// rewrite makes the disk hold exactly what was replayed, in the space that the segments have.
//
// After a failed sync the cache may show pages that the disk lacks, and that no later
// sync will write. So the frames that are not known to be synced are written again.
// All that lies behind the stream's end is erased, so that none of it joins the stream later.
func (j *Journal) rewrite(unsynced []frameAt) error {
	for i, s := range j.segments {
		from := s.end.offset
		for ; len(unsynced) > 0 && unsynced[0].segment == s.end.segment; unsynced = unsynced[1:] {
			from = min(from, unsynced[0].offset)
		}
		if i < j.current && from == s.end.offset {
			continue
		}
		var err error
		if s.file, err = j.FS.OpenReadWrite(j.segmentPath(s.end.segment), vfs.WriteCategoryUnspecified); err != nil {
			return err
		}
		if _, err := io.Copy(io.NewOffsetWriter(s.file, from), io.NewSectionReader(s.file, from, s.end.offset-from)); err != nil {
			return err
		}
		if i >= j.current {
			err = s.erase()
		}
		if err = cmp.Or(err, s.file.SyncData()); err != nil {
			return err
		}
	}
	return nil
}

// erase makes the segment as new from its end on.
func (s *segment) erase() error {
	if err := s.writeMark(s.file, 0, 0); err != nil {
		return err
	}
	var value byte
	if s.filled {
		value = filler
	}
	return disk.Fill(s.file, s.end.offset+headerSize, s.size, value)
}
