package stack

// A Copier puts a filter's bits into an empty one of the same description, a step at a time.
// Adds to the source may go on during a step, and between steps either window may move.
type Copier struct {
	source      *Stack
	description Description
	cursor
}

// NewCopier takes the source's description as it stands.
func NewCopier(source *Stack, d Description) *Copier {
	return &Copier{source: source, description: d}
}

// numbered returns the level with a number, or nil if a window has retired it.
func numbered(levels []*Level, number uint64) *Level {
	if oldest := levels[0].number; number >= oldest {
		return levels[number-oldest]
	}
	return nil
}

// Step writes at most StepBytes to StepLayers, and reports whether that was the last.
func (c *Copier) Step(s *Stack, w *Writer) (done bool) {
	sources, levels := c.source.Levels(), s.Levels()
	return c.step(c.description, func(chunk []byte) (written, reads int) {
		number := c.description.Layers[c.index].Number
		if from, to := numbered(sources, number), numbered(levels, number); from != nil && to != nil {
			written = from.Read(chunk, c.offset)
			to.SetBits(chunk, c.offset, w)
		}
		return written, 1
	})
}

// Recount raises the copy's counts to the source's, since it has some bits of the adds during the steps.
// Otherwise it would take more items than its error rate allows. It needs the locks of both.
func (c *Copier) Recount(s *Stack, w *Writer) {
	sources, levels := c.source.Levels(), s.Levels()
	for _, state := range c.description.Layers {
		if from, to := numbered(sources, state.Number), numbered(levels, state.Number); from != nil && to != nil {
			to.RaiseCount(from.count, w)
		}
	}
}
