// Package bulk adds the lines of a text to a filter, or looks them up: bloomd load, dedupe and check.
//
// One goroutine reads while another sends. Commands go one at a time, each with
// all that was read meanwhile, so items arrive in order and share the server's syncs.
package bulk

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/bloomd-io/bloomd/internal/tools/lines"
)

// An Input is a text and the way to read it. A read that blocks may outlast the call that began it.
type Input struct {
	io.Reader
	Format lines.Options
	Note   func(string) // told what the user should know
}

func (in Input) note(format string, values ...any) {
	if text := fmt.Sprintf(format, values...); in.Note != nil && text != "" {
		in.Note(text)
	}
}

// Size returns the size of an input that is a regular file, and otherwise -1.
func (in Input) Size() int64 {
	if file, ok := in.Reader.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return info.Size()
		}
	}
	return -1
}

// IsFile reports whether the input is a regular file, and the same as other. Lines that are printed to it would be read again, without end.
func (in Input) IsFile(other *os.File) bool {
	if in.Size() < 0 {
		return false
	}
	mine, _ := in.Reader.(*os.File).Stat()
	others, _ := other.Stat()
	return os.SameFile(mine, others)
}

// scan reads the input until ctx ends, and tells progress how many bytes that has taken.
func (in Input) scan(ctx context.Context, progress func(int), emit func(*lines.Batch) error) (lines.Summary, error) {
	in.Format.Live = in.Size() < 0
	summary, err := lines.Scan(cancellable{ctx, in.Reader, progress}, in.Format, emit)
	if err != nil {
		return summary, fmt.Errorf("reading the input: %w", err)
	}
	return summary, nil
}

// survey reads a regular file to its end and rewinds it, so that bad input is found
// before anything is added. It returns the number of items, or -1 for other input.
func (in Input) survey(ctx context.Context, progress func(bytes int64)) (items int64, err error) {
	if in.Size() < 0 {
		return -1, nil
	}
	file := in.Reader.(*os.File)
	start, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return 0, err
	}
	var read int64
	summary, err := in.scan(ctx, func(n int) { read += int64(n); progress(read) }, nil)
	if err != nil {
		return 0, err
	}
	_, err = file.Seek(start, io.SeekStart)
	return summary.Items, err
}

// A cancellable is an input that ends with its context.
type cancellable struct {
	ctx      context.Context
	input    io.Reader
	progress func(int)
}

func (c cancellable) Read(buffer []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := c.input.Read(buffer)
	c.progress(n)
	return n, err
}
