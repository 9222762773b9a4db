package snapshot

import "errors"

// The size of this many deleted spans is looked up; further ones are guessed.
const maxMeasuredSpans = 1024

// deletions are the chunks of deleted filters and retired layers, as spans in ascending order.
type deletions struct{ spans []span }

func (d *deletions) dropFilter(id uint64) { d.drop(span{address{id: id}, address{id: id + 1}}) }

func (d *deletions) dropLayers(id, firstKept uint64) {
	if firstKept > 0 {
		d.drop(span{address{id: id}, address{id: id, layer: firstKept}})
	}
}

// drop takes spans in the order of their starts, and joins those that touch.
func (d *deletions) drop(chunks span) {
	if last := len(d.spans) - 1; last < 0 || d.spans[last].end.compare(chunks.start) < 0 {
		d.spans = append(d.spans, chunks)
	} else if d.spans[last].end.compare(chunks.end) < 0 {
		d.spans[last].end = chunks.end
	}
}

// stageDrops writes the deletion of spans into tables, and returns the edit that ingests those.
func (j job) stageDrops(series string, spans []span) (edit func(*database, *manifest) error, err error) {
	drops := staging{job: j, series: series}
	for _, chunks := range spans {
		if err = drops.deleteSpan(chunks); err != nil {
			break
		}
	}
	return func(db *database, next *manifest) error {
		measured := min(len(spans), maxMeasuredSpans)
		next.Garbage += uint64(len(spans)-measured) * blockSize
		for _, chunks := range spans[:measured] {
			size, err := db.EstimateDiskUsage(chunks.start.key(), chunks.end.key())
			if err != nil {
				return err
			}
			next.Garbage += size
		}
		return drops.ingest(db)
	}, errors.Join(err, drops.finish())
}
