package transfer

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/term"

	"github.com/bloomd-io/bloomd/internal/atomicfile"
)

// A standardOutput cannot be truncated, so what is written after mark waits in a spool until keep.
type standardOutput struct {
	io.Writer
	spool spool // made when it is first needed
}

func openStandardOutput() (*standardOutput, error) {
	if term.IsTerminal(int(os.Stdout.Fd())) {
		return nil, errors.New("standard output is a terminal: send the backup to a file or a pipe")
	}
	return &standardOutput{Writer: os.Stdout}, nil
}

func (o *standardOutput) mark() (err error) {
	if o.spool.File == nil {
		o.spool, err = newSpool()
	}
	o.Writer = o.spool
	return err
}

func (o *standardOutput) keep() error {
	_, err := io.CopyBuffer(struct{ io.Writer }{os.Stdout}, o.spool.content(), make([]byte, fileBuffer))
	return errors.Join(err, o.withdraw())
}

func (o *standardOutput) withdraw() error {
	o.Writer = os.Stdout
	return truncate(o.spool.File, 0)
}

func (o *standardOutput) publish() error { return nil }

func (o *standardOutput) discard() {
	if o.spool.File != nil {
		o.spool.remove()
	}
}

// An output is where the bytes of a fileDestination go.
type output interface {
	io.Writer
	// What is written after mark is undecided until keep or withdraw.
	mark() error
	keep() error
	withdraw() error
	// publish is called when all has been written, and discard in any case.
	publish() error
	discard()
}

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

func (p *pendingFile) keep() error { return nil }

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
