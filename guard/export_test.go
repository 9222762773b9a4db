package guard

// RefusalSlot returns a key's slot in the table of refusals, which differs from guard to guard.
func RefusalSlot[K comparable, V any](g *Guard[K, V], key K) uint64 {
	return g.budget.priorityOf(g.name(key)).hash % refusalSlots
}
