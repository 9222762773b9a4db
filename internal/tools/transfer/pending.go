package transfer

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/bloomd-io/bloomd/internal/atomicfile"
)

// A pendingFile is a destination that appears only when it is whole.
type pendingFile struct {
	*atomicfile.File
	replace bool
	marked  int64
}

func newPendingFile(target string, replace bool) (*pendingFile, error) {
	file, err := atomicfile.Create(target, ".bloomd-copy-*.partial")
	if err != nil {
		return nil, err
	}
	return &pendingFile{File: file, replace: replace}, nil
}

func (p *pendingFile) mark() (err error) {
	p.marked, err = p.Seek(0, io.SeekCurrent)
	return err
}

func (p *pendingFile) keep() error     { return nil }
func (p *pendingFile) withdraw() error { return truncate(p.File.File, p.marked) }

func truncate(file *os.File, size int64) error {
	_, err := file.Seek(size, io.SeekStart)
	return errors.Join(err, file.Truncate(size))
}

func (p *pendingFile) publish() error {
	err := p.Publish(p.replace)
	if errors.Is(err, atomicfile.ErrExists) {
		return fmt.Errorf("%w: --replace overwrites it", err)
	}
	return err
}

func (p *pendingFile) discard() { p.Discard() }
