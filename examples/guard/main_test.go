package main

import "testing"

func TestGuardSparesTheDatabase(t *testing.T) {
	if testing.Short() {
		t.Skip("plays in real time")
	}
	const (
		falsePositives = 20         // of 10,000 valid ids at 0.001, with room for chance
		checks         = 28 + 10*10 // denied ids that the guard loads all the same: a burst, and 10 a second for 10 s
	)
	most := map[string]int{"penetration": falsePositives + checks, "breakdown": 1, "avalanche": products}
	for _, f := range failures {
		t.Run(f.name, func(t *testing.T) {
			t.Parallel()
			total, _, err := f.play(t.Context(), newGuard)
			if err != nil {
				t.Fatal(err)
			}
			if total > most[f.name] {
				t.Errorf("the database got %d queries, want at most %d", total, most[f.name])
			}
		})
	}
}
