package transfer

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
)

// A spool is a temporary file for data that goes through a pipe and has to be read twice, or taken back.
type spool struct{ *os.File }

func newSpool() (spool, error) {
	const pattern = ".bloomd-copy-*.spool"
	file, err := os.CreateTemp("", pattern)
	if errors.Is(err, fs.ErrNotExist) {
		file, err = os.CreateTemp(".", pattern) // bloomd's container image has no other place
	}
	if err != nil {
		return spool{}, fmt.Errorf("a pipe needs a temporary file here, in the directory that TMPDIR names: %w", err)
	}
	os.Remove(file.Name()) // Where an open file can be removed, even kill -9 leaves nothing.
	return spool{file}, nil
}

// content reads all that has been written by then.
func (s spool) content() io.Reader { return io.NewSectionReader(s, 0, math.MaxInt64) }

func (s spool) remove() {
	s.Close()
	os.Remove(s.Name())
}
