package main

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// A unit is what a row's figures count.
type unit int

const (
	itemsPerSecond unit = iota
	seconds
	bytesUsed
)

// meets reports whether value is as good as bound.
func (u unit) meets(value, bound float64) bool {
	if u == itemsPerSecond {
		return value >= bound
	}
	return value <= bound
}

func (u unit) format(value float64) string {
	scaled, prefix := humanize.ComputeSI(value)
	return fmt.Sprintf("%.3g %s%s", scaled, prefix, [...]string{itemsPerSecond: "/s", seconds: "s", bytesUsed: "B"}[u])
}

// A report prints each row as soon as it is measured.
type report struct {
	out      io.Writer
	start    time.Time
	misses   []string
	failures []error
}

func newReport(out io.Writer) *report {
	fmt.Fprintln(out, "| Row | bloomd | Reference | Against | Ratio | Range | Target | Load CPU | Server CPU |")
	fmt.Fprintln(out, "|---|--:|--:|---|--:|--:|---|--:|--:|")
	return &report{out: out, start: time.Now()}
}

func (p *report) add(r row, o outcome, err error) {
	cells := []string{r.name, "failed", "", "", "", "", "", "", ""}
	if err != nil {
		p.failures = append(p.failures, fmt.Errorf("%s: %w", r.name, err))
	} else {
		cells[1] = r.unit.format(o.ours.value)
	}
	if o.reference != "" {
		cells[2], cells[3], cells[4] = r.unit.format(o.theirs.value), o.reference, fmt.Sprintf("%.2f×", o.ratio())
		if len(o.ratios) > 1 {
			cells[5] = fmt.Sprintf("%.2f–%.2f", o.ratios[0], o.ratios[len(o.ratios)-1])
		}
		cells[6] = fmt.Sprintf("≤ %g×", r.target)
		if r.unit == itemsPerSecond {
			cells[6] = fmt.Sprintf("≥ %g×", r.target)
		}
		if !r.unit.meets(o.ratio(), r.target) {
			cells[6] += " **missed**"
			p.misses = append(p.misses, r.name)
		}
	}
	if o.ours.serverCPU > 0 {
		cells[7], cells[8] = fmt.Sprintf("%.0f%%", 100*o.ours.loadCPU), fmt.Sprintf("%.0f%%", 100*o.ours.serverCPU)
	}
	fmt.Fprintf(p.out, "| %s |\n", strings.Join(cells, " | "))
}

func (p *report) finish() error {
	fmt.Fprintf(p.out, "\nTook %s. Targets missed: %d. %s\n", time.Since(p.start).Round(time.Second), len(p.misses), strings.Join(p.misses, ", "))
	return errors.Join(p.failures...)
}
