package transfer

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"

	"golang.org/x/term"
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
