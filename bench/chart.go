package main

import (
	"fmt"
	"html"
	"math"
	"os"
	"strconv"
	"strings"
)

type chartCommand struct {
	Results []byte `arg:"" type:"filecontent" help:"A file with the tables that the benchmark printed."`
}

// Run prints the chart.
func (c *chartCommand) Run() error {
	chart, err := drawChart(string(c.Results))
	if err == nil {
		_, err = os.Stdout.WriteString(chart)
	}
	return err
}

// charted are the rows that the chart shows.
var charted = []struct{ row, label string }{
	{"mirror/one-lookup", "One lookup at a time, through a mirror"},
	{"core/mexists-1000", "BF.MEXISTS of 1,000 items"},
	{"core/mexists-100", "BF.MEXISTS of 100 items"},
	{"core/exists-pipeline-64", "BF.EXISTS, pipeline of 64"},
	{"core/exists-pipeline-16", "BF.EXISTS, pipeline of 16"},
	{"core/exists-50-connections", "BF.EXISTS, one at a time"},
	{"wide/1000-connections", "The same from 1,000 connections"},
	{"core/madd-100-everysec", "BF.MADD of 100, synced each second"},
	{"core/madd-100-always", "BF.MADD of 100, synced before the reply"},
	{"core/add-50-connections-always", "BF.ADD, one at a time, synced before the reply"},
	{"wide/multi-exec-64", "MULTI and EXEC of 64 commands"},
	{"scripts/exists-loop-100", "A script that looks up 100 items"},
	{"group/mexists-100", "A group of three, BF.MEXISTS of 100"},
	{"group/madd-100", "A group of three, BF.MADD of 100"},
	{"large/load", "Loading a filter of 1 GB"},
	{"many/restart", "Restarting with a million filters"},
	{"many/scan", "SCAN of a million filters"},
}

// speedup returns how many times as fast as its reference bloomd was in a row of the results.
func speedup(results, name string) (float64, error) {
	const figure, ratio = 1, 4 // columns
	_, line, _ := strings.Cut(results, "| "+name+" |")
	line, _, _ = strings.Cut(line, "\n")
	cells := strings.Split(name+" |"+line, " | ")
	if len(cells) <= ratio {
		return 0, fmt.Errorf("the results have no ratio for %s", name)
	}
	times, err := strconv.ParseFloat(strings.TrimSuffix(cells[ratio], "×"), 64)
	if err != nil {
		return 0, fmt.Errorf("the ratio of %s: %w", name, err)
	}
	if isRate := strings.HasSuffix(cells[figure], "/s"); !isRate {
		return 1 / times, nil
	}
	return times, nil
}

// drawChart returns an SVG image with a bar for each row, on a logarithmic scale that begins at the peer's speed.
func drawChart(results string) (string, error) {
	const width, top, rowHeight, labelEnd, origin, doubling = 820, 56, 24, 320, 380, 42
	x := func(times float64) float64 { return origin + doubling*math.Log2(times) }
	bottom := top + rowHeight*len(charted)

	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13" fill="#222">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="%d" y="24" font-size="15" font-weight="bold">Times as fast as RedisBloom (log scale)</text>
`, width, bottom+12, origin)
	for _, times := range []float64{1, 2, 5, 10, 20, 50, 100, 500} {
		fmt.Fprintf(&svg, `<path d="M%.0f %d V%d" stroke="#ddd"/><text x="%.0[1]f" y="%[4]d" text-anchor="middle" fill="#666">%g×</text>`+"\n", x(times), top-4, bottom, top-10, times)
	}
	for i, bar := range charted {
		times, err := speedup(results, bar.row)
		if err != nil {
			return "", err
		}
		y, colour, text := top+i*rowHeight, "#2a7ab0", fmt.Sprintf("%.3g×", times)
		if times < 1 {
			colour, text = "#c8553d", fmt.Sprintf("%.2f×", times)
		}
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`, labelEnd, y+14, html.EscapeString(bar.label))
		fmt.Fprintf(&svg, `<rect x="%.1f" y="%d" width="%.1f" height="16" fill="%s"/>`, min(x(times), origin), y+2, max(math.Abs(x(times)-origin), 1), colour)
		fmt.Fprintf(&svg, `<text x="%.1f" y="%d">%s</text>`+"\n", max(x(times), origin)+6, y+14, text)
	}
	return svg.String() + "</svg>\n", nil
}
