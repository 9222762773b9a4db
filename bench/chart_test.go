package main

import (
	"os"
	"testing"
)

func TestTheManualsChartShowsTheResults(t *testing.T) {
	results, err := os.ReadFile("results.md")
	if err != nil {
		t.Fatal(err)
	}
	want, err := drawChart(string(results))
	if err != nil {
		t.Fatal(err)
	}
	if got, err := os.ReadFile("../docs/performance.svg"); err != nil || string(got) != want {
		t.Errorf("docs/performance.svg is not the chart of results.md (%v): see README.md", err)
	}
}

func TestAShorterTimeCountsAsFaster(t *testing.T) {
	const results = "| a/rate | 4 M/s | 1 M/s | Peer | 4.00× | | | | |\n| a/time | 1 s | 2 s | Peer | 0.50× | | | | |\n"
	for name, want := range map[string]float64{"a/rate": 4, "a/time": 2, "a/missing": 0} {
		if got, err := speedup(results, name); got != want || (err != nil) != (want == 0) {
			t.Errorf("%s: %g, %v", name, got, err)
		}
	}
}
