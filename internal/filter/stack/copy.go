package stack

import "github.com/bloomd-io/bloomd/internal/filter/layer"

// A Copier puts a filter's bits into an empty one of the same description, a step at a time.
// Adds to the source may go on during a step, and between steps either window may move.
type Copier struct {
	source *Stack
	layers []LayerState // of the description
	index  int          // of the layer that is being copied
	offset uint64
	buffer []byte
}

// NewCopier takes the source's description as it stands.
func NewCopier(source *Stack, d Description) *Copier {
	return &Copier{source: source, layers: d.Layers, buffer: make([]byte, min(d.Bytes(), layer.ChunkSize))}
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
	for bytes, chunks := 0, 0; c.index < len(c.layers) && bytes+layer.ChunkSize <= StepBytes && chunks < StepLayers; chunks++ {
		state := c.layers[c.index]
		if from, to := numbered(sources, state.Number), numbered(levels, state.Number); from != nil && to != nil {
			chunk := c.buffer[:from.Read(c.buffer, c.offset)]
			to.SetBits(chunk, c.offset, w)
			bytes += len(chunk)
		}
		if c.offset += layer.ChunkSize; c.offset >= state.Bytes {
			c.index, c.offset = c.index+1, 0
		}
	}
	return c.index == len(c.layers)
}

// Recount allows for the adds that the source took meanwhile, some of whose bits the copy has.
// Otherwise it would take more items than its error rate allows. It needs the locks of both.
func (c *Copier) Recount(s *Stack, w *Writer) {
	sources, levels := c.source.Levels(), s.Levels()
	for _, state := range c.layers {
		if from, to := numbered(sources, state.Number), numbered(levels, state.Number); from != nil && to != nil {
			to.RaiseCount(from.count, w)
		}
	}
}
