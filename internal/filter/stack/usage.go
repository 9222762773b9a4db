package stack

// Usage returns how many items the generation that takes an add at now has, and how many it holds before it must grow.
func (s *Stack) Usage(now int64) (items, capacity uint64) {
	top := s.newest.Load()
	if top.window != nil && now >= top.window.opened+s.generationSpan() {
		return 0, s.params.Capacity
	}
	for l := top; l != nil && l.sameGeneration(top); l = l.older.Load() {
		items, capacity = items+l.count, capacity+l.Capacity()
	}
	return items, capacity
}
