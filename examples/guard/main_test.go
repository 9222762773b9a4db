package main

import (
	"testing"
	"testing/synctest"
)

func TestGuardSparesTheDatabase(t *testing.T) {
	const (
		falsePositives = 20 // of 10,000 valid ids at 0.001, with room for chance
		checks         = 28 // denied ids that the guard loads all the same, in one burst
	)
	most := map[string]int{"penetration": falsePositives + checks, "breakdown": 1, "avalanche": products}
	for _, f := range failures {
		t.Run(f.name, func(t *testing.T) {
			// In real time, a rush on a busy machine outlasts the TTL, and keys are rightly loaded twice.
			synctest.Test(t, func(t *testing.T) {
				total, _, err := f.play(t.Context(), newGuard)
				if err != nil {
					t.Fatal(err)
				}
				if total > most[f.name] {
					t.Errorf("the database got %d queries, want at most %d", total, most[f.name])
				}
			})
		})
	}
}
