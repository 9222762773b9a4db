package journal

import "github.com/bloomd-io/bloomd/persist/internal/disk"

// Checkpoint prepares for the commit of a snapshot that was cut at position
// and has been copied since. It returns where replay will then start.
func (j *Journal) Checkpoint(position uint64) (Start, error) {
	err := j.Sync()
	if j.tail.Load() == position {
		if start, ok := j.switchToNewSegment(position, err != nil); ok {
			return start, nil
		}
	}
	return j.StartAt(position), err
}

// StartAt returns where a replay from a position begins.
func (j *Journal) StartAt(position uint64) Start {
	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	start := Start{j.last + 1, position}
	for i, segment := range j.segments[:min(j.current+1, len(j.segments))] {
		if i == 0 || segment.start <= position {
			start.Segment = segment.end.segment
		}
	}
	return start
}

// switchToNewSegment is for a snapshot that holds everything, and so needs no journal, not even one that
// works. It leaves all segments for a small new one. A working journal keeps them if there
// is no room for that, since they hold its reserve, or if they hold the room of a claim.
func (j *Journal) switchToNewSegment(position uint64, broken bool) (_ Start, ok bool) {
	j.growMu.Lock()
	defer j.growMu.Unlock()
	j.nextSize = j.FirstSegmentSize
	made := j.lastIsUnused() || j.grow(0, nil) == nil
	j.nextSize = j.FirstSegmentSize

	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	defer j.publishLimit()
	j.limit.Store(0) // no claim is granted between the test below and the switch
	if !broken && (!made || j.claimed.Load() != 0) || j.tail.Load() != position {
		return Start{}, false
	}
	if !made {
		j.skipTo(len(j.segments))
		return Start{j.last + 1, position}, true
	}
	j.skipTo(len(j.segments) - 1)
	return Start{j.last, position}, true
}

// lastIsUnused reports whether the last segment is a small one that nothing has touched.
func (j *Journal) lastIsUnused() bool {
	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	if j.current == len(j.segments) {
		return false
	}
	last := j.segments[len(j.segments)-1]
	return last.end.offset == 0 && last.size <= j.FirstSegmentSize && j.last > j.lastSuspect
}

// Release removes the segments before start, whose snapshot has been committed.
func (j *Journal) Release(start Start) {
	pacer := disk.NewPacer(nil)
	defer pacer.Close()
	for _, segment := range j.detach(start) {
		segment.close()
		if err := pacer.Remove(j.FS, j.segmentPath(segment.end.segment)); err != nil {
			j.Logger.Warn("an old journal segment stays until the next start", "error", err)
		}
		j.diskBytes.Add(-segment.size)
	}
	j.resume()
}

func (j *Journal) detach(start Start) (old []*segment) {
	j.syncMu.Lock()
	defer j.syncMu.Unlock()
	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	for len(j.segments) > 0 && j.segments[0].end.segment < start.Segment {
		old, j.segments = append(old, j.segments[0]), j.segments[1:]
		j.current--
	}
	if start.Segment > j.lastSuspect {
		j.syncFailure = nil
	}
	j.written.Store(max(j.written.Load(), start.Position))
	j.synced.Store(max(j.synced.Load(), start.Position))
	j.publishLimit()
	return old
}
