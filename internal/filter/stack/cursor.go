package stack

import "github.com/bloomd-io/bloomd/internal/filter/layer"

const (
	// StepBytes is the most bitmap that one [Union.Fill] or [Copier.Step] writes.
	StepBytes = 15 * layer.ChunkSize
	// StepLayers is the most layers that it writes to, and about how many chunks it reads.
	StepLayers = 128
)

// A cursor goes through a filter's bitmaps chunk by chunk, in steps that are short enough to hold a lock for.
type cursor struct {
	index  int // of the layer
	offset uint64
	buffer []byte
}

// step calls visit with a buffer of the size of each next chunk, and reports whether the last has been visited.
// visit returns how many bytes it wrote, and how many chunks it read.
func (c *cursor) step(d Description, visit func(chunk []byte) (written, reads int)) (done bool) {
	if c.buffer == nil {
		c.buffer = make([]byte, min(d.Bytes(), layer.ChunkSize))
	}
	for bytes, chunks := 0, 0; c.index < len(d.Layers) && bytes+layer.ChunkSize <= StepBytes && chunks < StepLayers; {
		size := d.Layers[c.index].Bytes
		written, reads := visit(c.buffer[:min(size-c.offset, layer.ChunkSize)])
		bytes, chunks = bytes+written, chunks+max(reads, 1)
		if c.offset += layer.ChunkSize; c.offset >= size {
			c.index, c.offset = c.index+1, 0
		}
	}
	return c.index == len(d.Layers)
}
