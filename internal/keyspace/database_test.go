package keyspace

import (
	"math/rand/v2"
	"strconv"
	"testing"
)

func TestADatabaseActsLikeAMap(t *testing.T) {
	var db database
	model := map[string]*entry{}
	random := rand.New(rand.NewPCG(1, 0))
	for step := range 200_000 {
		key := strconv.Itoa(random.IntN(3000))
		if db.get(key) != model[key] || len(db.entries) != len(model) {
			t.Fatalf("step %d: key %s differs, or %d entries are not %d", step, key, len(db.entries), len(model))
		}
		// Phases of mostly puts and of mostly deletes make it grow and shrink.
		if filling := step/20_000%2 == 0; filling == (random.IntN(50) > 0) {
			e := &entry{key: key}
			if db.put(e) != model[key] {
				t.Fatalf("step %d: put replaced another entry", step)
			}
			model[key] = e
		} else if model[key] != nil {
			db.delete(key)
			delete(model, key)
		}
	}
	if len(db.cells) > 16*len(db.entries)+16 {
		t.Errorf("%d cells are kept for %d entries", len(db.cells), len(db.entries))
	}
}
