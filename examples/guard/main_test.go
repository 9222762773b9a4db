package main

import "testing"

func TestGuardSparesTheDatabase(t *testing.T) {
	if testing.Short() {
		t.Skip("plays in real time")
	}
	const seconds = 10 // of checks, on a slow machine
	most := map[string]int{"penetration": 20 + 28 + 10*seconds, "breakdown": 1, "avalanche": products}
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
