package main

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"
)

// A row is one line of the table.
type row struct {
	name   string
	unit   unit
	target float64 // bloomd's figure over the reference's: at least this for a rate, otherwise at most
	once   bool    // the figure does not vary, or taking it uses up the filter
	job    job
}

// A job readies what a row compares: bloomd first, then its references.
type job interface {
	sides(*lab) ([]side, error)
}

// A side is one party to a comparison.
type side struct {
	name  string
	trial func() (sample, error)
}

// A sample is the figure of one trial, and the share of a core that each process used for it.
type sample struct {
	value              float64
	loadCPU, serverCPU float64
}

// An outcome is the median of a row's pairs.
type outcome struct {
	ours, theirs sample
	reference    string    // empty if there was none
	ratios       []float64 // of each pair, sorted
}

// measure runs bloomd and the reference in turn. Of several references, one
// trial each decides which is the best, and that one goes on alone.
func (l *lab) measure(r row) (outcome, error) {
	l.row = r.name
	sides, err := r.job.sides(l)
	if err != nil {
		return outcome{}, err
	}
	pairs := l.options.Pairs
	if r.once {
		pairs = 1
	}
	var result outcome
	var ours, theirs []sample
	for range pairs {
		samples := make([]sample, len(sides))
		best := min(1, len(sides)-1)
		for i, s := range sides {
			runtime.GC()
			if samples[i], err = s.trial(); err != nil {
				return outcome{}, fmt.Errorf("%s: %w", s.name, err)
			}
			if i > 1 && r.unit.meets(samples[i].value, samples[best].value) {
				best = i
			}
		}
		ours = append(ours, samples[0])
		if best > 0 {
			theirs = append(theirs, samples[best])
			result.ratios = append(result.ratios, samples[0].value/samples[best].value)
			result.reference, sides = sides[best].name, []side{sides[0], sides[best]}
		}
	}
	slices.Sort(result.ratios)
	result.ours, result.theirs = medianSample(ours), medianSample(theirs)
	return result, nil
}

func (o outcome) ratio() float64 {
	return (o.ratios[(len(o.ratios)-1)/2] + o.ratios[len(o.ratios)/2]) / 2
}

func medianSample(samples []sample) sample {
	if len(samples) == 0 {
		return sample{}
	}
	slices.SortFunc(samples, func(a, b sample) int { return cmp.Compare(a.value, b.value) })
	return samples[len(samples)/2]
}
